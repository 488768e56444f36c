"""Stopping at a checkpoint and resuming from it, through the Python API."""

import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone
from support import datasets
from support.datasets import FIXTURE_DIRECTORY
from support.interrupts import count_occurrences, interrupt_after_rounds, record_rounds

from hpcembed import InputError, Line, Node2Vec, Word2Vec, load
from hpcembed.storage import checkpoints
from hpcembed.trees.training import trainer

SENTENCES = datasets.make_topic_sentences()
EDGES = np.array(datasets.make_community_edges())
RESTART_ADVICE = "To start from scratch, remove it"


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "run.checkpoint.h5"


def fit_word2vec(checkpoint_path, sentences=SENTENCES, **options):
    defaults = {"dim": 8, "device": "cpu", "checkpoint": checkpoint_path}
    return Word2Vec(**defaults | options).fit(sentences)


def fit_graph(checkpoint_path, edges=EDGES, estimator_class=Line, **options):
    defaults = {"dim": 8, "device": "cpu", "checkpoint": checkpoint_path}
    return estimator_class(**defaults | options).fit(edges)


def fit_trees(
    checkpoint_path, transform=lambda frame: frame, weights=None, validation_rows=500, **options
):
    frame, target = datasets.make_mixed_table("regression")
    frame = transform(frame.assign(y=target))
    defaults = {"rounds": 4, "checkpoint": checkpoint_path}
    model = datasets.make_tree_estimator("regression", **defaults | options)
    return model.fit(frame, "y", weights, valid=frame[:validation_rows])


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        ("regression", {"subsample": 0.7, "column_sample_by_level": 0.7}),
        ("binary", {"max_leaves": 9, "valid_fraction": 0.2, "metric": "auc,log_loss"}),
        ("multiclass", {"method": "exact", "class_weight": "balanced"}),
        ("quantile", {"quantile": 0.8, "monotone": "a=1"}),
        ("poisson", {"learning_rate": 0.9, "valid_fraction": 0.3, "early_stopping": 6}),
        ("ranking", {"valid_fraction": 0.2}),
        ("binary", {"min_child_samples": 50, "interaction_constraints": [["a", "town"], [1, 2]]}),
    ],
)
def test_resumed_trees_equal_uninterrupted_trees(device, checkpoint_path, objective, options):
    frame, target = datasets.make_mixed_table(objective)
    group = np.arange(len(frame)) % 97 if objective == "ranking" else None
    model = datasets.make_tree_estimator(objective, rounds=14, device=device, **options)
    expected = clone(model).fit(frame, target, group=group)
    model.checkpoint = checkpoint_path
    for round_count in (1, 5):
        with interrupt_after_rounds(round_count):
            model.fit(frame, target, group=group)
    assert len(load(checkpoint_path).history_.loss) == 6
    model.fit(frame, target, group=group)
    datasets.assert_models_bitwise_equal(model.forest_, expected.forest_)
    np.testing.assert_allclose(model.history_.loss, expected.history_.loss, rtol=1e-9)
    np.testing.assert_equal(model.history_.metrics, expected.history_.metrics)
    assert model.best_round_ == expected.best_round_
    if "early_stopping" in options:
        assert model.best_round_ < 6 < len(model.history_.loss) < 14


def test_warm_started_trees_resume_on_cpu(device, checkpoint_path):
    features, target = datasets.make_table("binary", missing_fraction=0.5)
    features = datasets.convert_to_csr(features)
    initial_model = datasets.make_tree_estimator("binary", rounds=3, device=device)
    initial_model.fit(features, target)

    def fit_from_initial_model(**options):
        defaults = {"rounds": 6, "init": initial_model, "checkpoint": checkpoint_path}
        return datasets.make_tree_estimator("binary", **defaults | options).fit(features, target)

    with interrupt_after_rounds(2):
        fit_from_initial_model(device=device)
    checkpoint_trees = load(checkpoint_path).forest_.trees
    resumed = fit_from_initial_model(device="cpu")
    assert len(resumed.forest_.trees) == 9
    restored_trees = resumed.forest_.trees.slice_trees(0, 5)
    assert restored_trees.nodes["value"].tolist() == checkpoint_trees.nodes["value"].tolist()
    uninterrupted = fit_from_initial_model(device="cpu", checkpoint=None)
    np.testing.assert_allclose(resumed.history_.loss, uninterrupted.history_.loss, rtol=0.01)
    with pytest.raises(InputError, match="a change in the trees of init"):
        fit_from_initial_model(init=resumed)


@pytest.mark.parametrize(
    ("estimator_class", "model_options", "data"),
    [
        (Word2Vec, {"sample": 0}, SENTENCES),
        (Word2Vec, {"sample": 0, "model": "skipgram", "hs": True}, SENTENCES),
        (Line, {"order": 2, "samples": 400_000}, EDGES),
        (Node2Vec, {"walks": 3}, EDGES),
    ],
    ids=["cbow", "hs", "line", "node2vec"],
)
def test_embeddings_resume_with_same_examples_and_learning_rates(
    device, checkpoint_path, estimator_class, model_options, data
):
    """The run resumes on the CPU with another rounds_per_epoch, as it might on other hardware."""

    def fit(**options):
        return estimator_class(dim=32, epochs=4, **model_options, **options).fit(data)

    with record_rounds(device) as uninterrupted_rounds:
        uninterrupted = fit(rounds_per_epoch=3, device=device)
    with record_rounds(device) as rounds_before_stop, interrupt_after_rounds(4):
        fit(rounds_per_epoch=3, device=device, checkpoint=checkpoint_path)
    checkpoint = load(checkpoint_path)
    with record_rounds("cpu") as rounds_after_stop:
        resumed = fit(rounds_per_epoch=5, device="cpu", checkpoint=checkpoint_path)
    rounds = rounds_before_stop + rounds_after_stop

    assert np.array_equal(rounds_after_stop[0].vectors, checkpoint.vectors)
    counts = count_occurrences(rounds, len(resumed))
    assert counts.sum() == count_occurrences(uninterrupted_rounds, len(resumed)).sum()
    if estimator_class is Word2Vec:
        assert counts.tolist() == (4 * resumed.counts).tolist()

    round_bounds = np.array([*np.arange(5) / 3, *np.arange(7, 21) / 5])  # in epochs
    initial_rate = uninterrupted_rounds[0].learning_rates[0]
    final_rate = uninterrupted_rounds[-1].learning_rates[1]
    expected_rates = np.interp(round_bounds, [0, 4], [initial_rate, final_rate])
    np.testing.assert_allclose(
        [recorded.learning_rates for recorded in rounds],
        np.c_[expected_rates[:-1], expected_rates[1:]],
    )
    np.testing.assert_allclose(resumed.history.loss, uninterrupted.history.loss, rtol=0.05)
    assert datasets.compute_topic_purity(resumed) > 0.9


def test_line_resumes_both_orders_from_unnormalized_vectors(device, checkpoint_path):
    estimator = Line(dim=20, samples=100_000, device=device, checkpoint=checkpoint_path)
    with record_rounds(device) as rounds:
        with interrupt_after_rounds(2):
            estimator.fit(EDGES)
        estimator.fit(EDGES)
    # A round is recorded once per order, so these are from the first round after resuming.
    first_order, second_order = rounds[4].vectors, rounds[5].vectors
    checkpoint = load(checkpoint_path)
    expected = checkpoint.vectors * checkpoint.lengths.repeat(10, axis=1)
    np.testing.assert_allclose(np.hstack([first_order, second_order]), expected, rtol=1e-6)
    np.testing.assert_allclose(first_order, checkpoint.partners[:, :10], rtol=1e-6)


@pytest.mark.parametrize(
    ("fit", "changes", "message"),
    [
        (fit_word2vec, {"dim": 9, "seed": 1}, "dim was 8 and is now 9; seed was 0 and is now 1"),
        (fit_word2vec, {"max_words": 10**9}, "max_words was not set and is now 1000000000"),
        (fit_word2vec, {"sentences": SENTENCES[::-1]}, "change in the corpus"),
        (
            fit_word2vec,
            {"sentences": np.reshape(SENTENCES, (-1, 6)).tolist()},
            "change in the corpus",
        ),
        (
            fit_word2vec,
            {"sentences": np.strings.add(SENTENCES, "x").tolist()},
            "change in the vocabulary",
        ),
        (fit_graph, {"edges": EDGES[:, ::-1]}, "change in the edges"),
        (fit_graph, {"estimator_class": Node2Vec}, "algorithm was line and is now node2vec"),
        (fit_trees, {"rounds": 5}, "rounds was 4 and is now 5"),
        (fit_trees, {"transform": lambda frame: frame.assign(a=-frame.a)}, "change in the table"),
        (
            fit_trees,
            {"transform": lambda frame: frame.assign(y=frame.y + 1)},
            "change in the table",
        ),
        (
            fit_trees,
            {"transform": lambda frame: frame.rename(columns={"a": "z"})},
            "names in the table",
        ),
        (fit_trees, {"weights": np.full(3000, 2)}, "change in the table"),
        (fit_trees, {"validation_rows": 501}, "run: there is a change in the validation set 1."),
    ],
)
def test_checkpoint_of_different_run_is_rejected_and_preserved(
    checkpoint_path, fit, changes, message
):
    with interrupt_after_rounds(1):
        fit(checkpoint_path)
    original = checkpoint_path.read_bytes()
    with pytest.raises(InputError, match=f"{message}.* {RESTART_ADVICE}"):
        fit(checkpoint_path, checkpoint_every=0, **changes)
    assert checkpoint_path.read_bytes() == original


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"notes", "damaged or is not an HDF5 file"),
        ((FIXTURE_DIRECTORY / "trees-1.h5").read_bytes(), "holds trees, not embedding"),
        ((FIXTURE_DIRECTORY / "embedding-1.h5").read_bytes(), "is a finished result"),
    ],
    ids=["text", "trees", "result"],
)
def test_other_file_at_checkpoint_path_is_rejected_and_preserved(checkpoint_path, content, message):
    checkpoint_path.write_bytes(content)
    with pytest.raises(InputError, match=f"{message}.* {RESTART_ADVICE}"):
        fit_word2vec(checkpoint_path, checkpoint_every=0)
    assert checkpoint_path.read_bytes() == content


def test_checkpoint_of_concurrent_run_is_preserved(checkpoint_path, caplog):
    """Another job can write to the same path if the file system does not support locks."""
    other_checkpoint = FIXTURE_DIRECTORY / "embedding-checkpoint-1.h5"

    def generate_sentences():
        shutil.copy(other_checkpoint, checkpoint_path)
        yield from SENTENCES

    vectors = fit_word2vec(checkpoint_path, generate_sentences(), checkpoint_every=0)
    checkpoints.discard_checkpoint(checkpoint_path, vectors.params)
    assert checkpoint_path.read_bytes() == other_checkpoint.read_bytes()
    assert "was written by another run" in caplog.text


def test_checkpoint_schedule_follows_write_time_or_explicit_interval(checkpoint_path, monkeypatch):
    """On the fake clock, a round takes 10 s and a checkpoint takes 3 s."""
    clock = SimpleNamespace(seconds=0.0)
    checkpoint_rounds = []
    write_result = trainer.write_result
    get_requests = checkpoints.CheckpointCallback.get_requests

    def advance_clock_and_write(path, result):
        clock.seconds += 3
        checkpoint_rounds.append(len(result.history.loss))
        write_result(path, result)

    def advance_clock_and_get_requests(self):
        clock.seconds += 10
        return get_requests(self)

    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(trainer, "write_result", advance_clock_and_write)
    monkeypatch.setattr(
        checkpoints.CheckpointCallback, "get_requests", advance_clock_and_get_requests
    )
    fit_trees(checkpoint_path, rounds=70)
    assert checkpoint_rounds == [6, 36, 66]

    checkpoint_path.unlink()
    checkpoint_rounds.clear()
    fit_trees(checkpoint_path, rounds=9, checkpoint_every=25)
    assert checkpoint_rounds == [3, 6]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_fit_restores_signal_handlers(checkpoint_path, signal_number):
    original_handler = signal.getsignal(signal_number)
    with interrupt_after_rounds(2, signal_number=signal_number):
        fit_word2vec(checkpoint_path)
    assert signal.getsignal(signal_number) == original_handler
    assert len(fit_word2vec(checkpoint_path).history.loss) == 5


def test_checkpoint_every_requires_checkpoint_path():
    with pytest.raises(InputError, match=r"checkpoint_every=5(\.0)? needs a checkpoint"):
        fit_word2vec(None, checkpoint_every=5)


def test_rejected_checkpoint_of_another_version_names_that_version(checkpoint_path, monkeypatch):
    with monkeypatch.context() as patch, interrupt_after_rounds(1):
        patch.setattr("hpcembed.__version__", "0.0.7")
        fit_graph(checkpoint_path)
    with pytest.raises(InputError, match=r"resume it with hpcembed 0\.0\.7, .* pass it to --init"):
        fit_graph(checkpoint_path, EDGES[1:])
