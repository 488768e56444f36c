"""The commands that train, query and evaluate embeddings."""

import json
import re

import pytest
from support import datasets
from support.processes import run_cli

from hpcembed import load


def test_word2vec_on_two_ranks_then_similar(tmp_path, device):
    corpus = datasets.write_sentences(tmp_path / "text", datasets.make_topic_sentences())
    (tmp_path / "run.toml").write_text("dim = 100\nepochs = 9\nsample = 0\nmin-count = 2\n")
    log = run_cli(
        *("word2vec", corpus, "-o", tmp_path / "words.h5", "--device", device),
        *("--config", tmp_path / "run.toml", "--epochs", 4),
        rank_count=2,
    ).stderr
    assert log.count("device: ") == log.count("epoch 4/4") == log.count("wrote ") == 1
    params = load(tmp_path / "words.h5").params
    expected = {"dim": 100, "epochs": 4, "min_count": 2, "ranks": 2, "device": device}
    assert expected.items() <= params.items()
    stdout = run_cli("similar", tmp_path / "words.h5", "4_2", "--count", 3).stdout
    assert stdout.count("4_") == 4
    keys = ["absent", "4_2", "unknown"]
    process = run_cli("similar", tmp_path / "words.h5", *keys, "--count", 3, expected_exit_code=2)
    assert process.stdout == stdout
    assert process.stderr == "error: 'absent' has no vector\nerror: 'unknown' has no vector\n"


@pytest.mark.parametrize(
    "command", [["line", "--order", 2], ["node2vec", "--q", 0.5, "--walks", 2]]
)
def test_graph_training_on_two_ranks_then_evaluate_and_export(tmp_path, device, command):
    edges = datasets.make_community_edges()
    graph = datasets.write_sentences(tmp_path / "edges", edges)
    labels = datasets.write_sentences(tmp_path / "labels", [(node, node[0]) for node, _ in edges])
    output = tmp_path / "nodes.h5"
    log = run_cli(
        *(*command, graph, "-o", output, "--device", device, "--dim", 32),
        *("--hold-out", 0.1, "--snapshot-every", 3),
        rank_count=2,
    ).stderr
    epoch_pattern = r"loss 0\.\d+ .* sampling [\d.]+, computing [\d.]+, merging [\d.]+"
    assert len(re.findall(epoch_pattern, log)) == 5
    assert len(load(tmp_path / "nodes.epoch-3.h5").history.loss) == 3

    scores = json.loads(run_cli("evaluate", output, "--labels", labels, "--json").stdout)
    assert scores["labels"]["micro_f1"] > 0.95
    assert scores["links"]["auc"] > 0.8

    exported = tmp_path / "nodes.bin"
    run_cli("export", output, "-o", exported)
    assert "links: auc 0.9" in run_cli("evaluate", exported, "--links", graph).stdout
    assert "close matches: 4_2" in run_cli("similar", exported, "4_2x", expected_exit_code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["--learning-rate", 10, "--sample", 0], 1, "diverged"),
        (["--hs", "--negative", 5], 2, "hs and negative cannot be used together"),
        (["--init", "words.h5"], 2, "one of the inputs"),
    ],
)
def test_failed_run_preserves_existing_output(tmp_path, monkeypatch, arguments, exit_code, message):
    monkeypatch.chdir(tmp_path)
    datasets.write_sentences(tmp_path / "text", datasets.make_topic_sentences())
    datasets.make_random_vectors().save("words.h5")
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = ["word2vec", "text", "-o", "words.h5", "--snapshot-every", 1, *arguments]
    assert message in run_cli(*command, expected_exit_code=exit_code).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files
