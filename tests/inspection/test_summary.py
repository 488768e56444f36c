"""File summaries, and the reports and plots that are made from them."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import h5py
import numpy as np
import pandas
import pytest
from support import datasets
from support.datasets import FIXTURE_DIRECTORY
from support.processes import BackgroundJob, run_cli

import hpcembed
from hpcembed import BoostedTreesClassifier, InputError
from hpcembed.inspection.plots import write_plot
from hpcembed.inspection.report import format_report

# These have a special meaning to Matplotlib, XML, spreadsheets and terminals, respectively.
SPECIAL_STRINGS = ["$x^$", "<b>&", "=1+1", "two\nlines\x1b[2J"]


def read_svg_texts(path):
    return {element.text for element in ElementTree.parse(path).iterfind(".//{*}text")}


def test_summary_contains_provenance_and_history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    table = datasets.write_csv_table(tmp_path / "my table.csv", *datasets.make_table("binary"))
    flags = "--target -1 --rounds 12 --valid-fraction 0.2 --metric auc --device cpu -o model.h5"
    run_cli("boost", table.name, *flags.split(), rank_count=2)
    summary = json.loads(run_cli("inspect", "model.h5", "--json", "--plot", "model.svg").stdout)

    provenance = summary["provenance"]
    assert provenance["command"] == f"hpcembed boost 'my table.csv' {flags}"
    assert provenance["inputs"] == [f"{table} ({table.stat().st_size:,} bytes)"]
    assert provenance["ranks"] == len(provenance["devices"]) == 2
    assert provenance["slurm_job"] == "77"
    assert run_cli("--version").stdout == f"hpcembed {provenance['version']}\n"

    model = hpcembed.load("model.h5")
    assert summary["progress"] == {"finished": True, "done": 12, "of": 12, "unit": "rounds"}
    assert summary["settings"]["target"] == "y"
    assert summary["shapes"]["tree_starts"]["shape"] == [13]
    assert summary["loss"] == model.history_.loss.tolist()
    assert summary["seconds"] == model.history_.seconds
    assert summary["metrics"]["auc"] == model.history_.metrics["auc"].tolist()
    assert summary["importances"] == model.importances()
    assert {"Validation auc", "Seconds by phase", "x0", "train"} <= read_svg_texts("model.svg")
    report = " ".join(format_report(summary).split())
    assert "2 x CPU on " in report and f"12 {summary['loss'][-1]:.5g} " in report


def test_output_of_running_job_resolves_to_its_checkpoint(tmp_path):
    corpus = datasets.write_sentences(tmp_path / "text", datasets.make_topic_sentences())
    flags = ["--epochs", 10**5, "--checkpoint-every", 0, "--dim", 8, "--device", "cpu"]
    with BackgroundJob("word2vec", corpus, *flags, output=tmp_path / "words.h5") as job:
        job.wait_for((tmp_path / "words.checkpoint.h5").exists)
        for _ in range(20):
            summary = hpcembed.inspect(tmp_path / "words.h5")
            assert 0 < summary["progress"]["done"] < summary["progress"]["of"] == 10**5
    assert not summary["progress"]["finished"]
    assert f"locked by process {job.process.pid} " in format_report(summary)


@pytest.mark.parametrize("path", sorted(FIXTURE_DIRECTORY.iterdir()), ids=lambda path: path.name)
def test_every_result_kind_has_summary_report_and_plot(tmp_path, path):
    summary = hpcembed.inspect(path)
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert summary["progress"]["finished"] == ("checkpoint" not in path.name)
    assert format_report(summary).startswith(f"{path}: {path.name.split('-')[0]}")
    write_plot(summary, tmp_path / "plot.svg")
    assert "Seconds by phase" in read_svg_texts(tmp_path / "plot.svg")


def test_special_characters_in_keys_and_labels_are_escaped(tmp_path):
    datasets.make_random_vectors(keys=[*SPECIAL_STRINGS, "plain"]).save(tmp_path / "vectors.h5")
    write_plot(hpcembed.inspect(tmp_path / "vectors.h5"), tmp_path / "plot.svg")
    assert {*SPECIAL_STRINGS[:3], r"two\nlines\x1b[2J"} <= read_svg_texts(tmp_path / "plot.svg")

    frame = pandas.DataFrame(np.eye(4).repeat(9, 0), columns=SPECIAL_STRINGS)
    model = BoostedTreesClassifier(rounds=2, device="cpu")
    model.fit(frame, np.repeat(["007", "=1+1", "@home", "a,b"], 9)).save(tmp_path / "model.h5")
    assert "\x1b" not in format_report(hpcembed.inspect(tmp_path / "model.h5"))
    frame.to_csv(tmp_path / "table.csv")
    run_cli("predict", tmp_path / "model.h5", tmp_path / "table.csv", "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith('"007","\'=1+1","\'@home","a,b"\n')


def test_h5dump_reads_every_dataset_of_a_model(tmp_path):
    frame = pandas.DataFrame({"when": pandas.date_range("2024-01-01", periods=9), "key": "w1"})
    vectors = datasets.make_random_vectors()
    path = tmp_path / "model.h5"
    model = BoostedTreesClassifier(rounds=1, embed={"key": vectors}, device="cpu")
    model.fit(frame, np.arange(9) % 2).save(path)
    with h5py.File(path) as file:
        assert file["provenance/inputs"].asstr()[:].tolist() == ["DataFrame in memory"]
    h5dump = shutil.which("h5dump") or pytest.skip("h5dump is not installed")
    dump = subprocess.run([h5dump, "-p", path], capture_output=True, text=True, check=True).stdout
    assert '"w299"' in dump and "COMPRESSION" not in dump


def test_invalid_input_and_plot_paths_are_rejected(tmp_path):
    (tmp_path / "text").write_text("hello")
    messages = {"text": "not an HDF5 file", "missing": "no such file", "": "is a directory"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            hpcembed.inspect(tmp_path / name)
    with pytest.raises(InputError, match="must end in"):
        write_plot(hpcembed.inspect(FIXTURE_DIRECTORY / "trees-1.h5"), tmp_path / "text")
