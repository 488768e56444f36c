"""Continued training from existing vectors."""

from functools import partial

import numpy as np
import pytest
from support.datasets import (
    FIXTURE_DIRECTORY,
    compute_topic_purity,
    make_community_edges,
    make_topic_sentences,
)

from hpcembed import InputError, Line, Node2Vec, Word2Vec, load

SENTENCES = make_topic_sentences()
EDGES = make_community_edges()
make_word2vec = partial(Word2Vec, dim=32, sample=0)
MODEL_CASES = {
    "cbow": (make_word2vec, SENTENCES),
    "hs": (partial(make_word2vec, hs=True), SENTENCES),
    "first order": (partial(Line, dim=32, order=1), EDGES),
    "both orders": (partial(Line, dim=32), EDGES),
    "node2vec": (partial(Node2Vec, dim=32, walks=4), EDGES),
}
parametrize_models = pytest.mark.parametrize(
    ("make_estimator", "data"), MODEL_CASES.values(), ids=MODEL_CASES
)


@pytest.fixture
def init_path(tmp_path):
    return tmp_path / "initial.h5"


@parametrize_models
def test_init_restores_both_tables_and_sums_counts(init_path, device, make_estimator, data):
    initial = make_estimator(device=device).fit(data)
    initial.save(init_path)
    estimator = make_estimator(init=init_path, epochs=1, learning_rate=1e-9, device=device)
    continued = estimator.fit(data)
    assert continued.counts.tolist() == (2 * initial.counts).tolist()
    np.testing.assert_allclose(continued.vectors, initial.vectors, atol=1e-4)
    np.testing.assert_allclose(continued.partners, initial.partners, atol=1e-4)


@parametrize_models
def test_init_adds_new_keys_and_preserves_absent_keys(init_path, device, make_estimator, data):
    initial = make_estimator(device=device).fit(data)
    initial.save(init_path)
    new_data = [[key.replace("0_1", "0_new") for key in keys] for keys in data]
    new_data = [keys for keys in new_data if not any(key.startswith("7_") for key in keys)]
    continued = make_estimator(init=init_path, device=device).fit(new_data)
    assert set(initial.keys) < set(continued.keys)
    assert (np.diff(continued.counts) <= 0).all()
    np.testing.assert_allclose(continued["7_3"], initial["7_3"], atol=1e-6)
    assert all(key.startswith("0_") for key, _ in continued.most_similar("0_new", 3))


def test_init_accepts_word2vec_format(tmp_path):
    make_word2vec(device="cpu").fit(SENTENCES).export(tmp_path / "words.bin")
    vectors = make_word2vec(init=tmp_path / "words.bin", device="cpu").fit(SENTENCES[:20])
    assert len(vectors) == 200
    assert compute_topic_purity(vectors) > 0.95


def test_init_preserves_held_out_pairs_when_graph_grows(init_path):
    estimator = Line(hold_out=0.2, samples=100, device="cpu")
    initial = estimator.fit(EDGES)
    initial.save(init_path)
    estimator.init = init_path
    estimator.seed = 1
    continued = estimator.fit([("new", "0_0"), *EDGES])
    expected_pairs = set(map(frozenset, initial.keys[initial.held_out]))
    assert set(map(frozenset, continued.keys[continued.held_out])) == expected_pairs


@pytest.mark.parametrize("initial_hold_out", [0, 0.1])
def test_init_rejects_hold_out_of_trained_edges(init_path, initial_hold_out):
    options = {"samples": 100, "device": "cpu"}
    Line(hold_out=initial_hold_out, **options).fit(EDGES).save(init_path)
    with pytest.raises(InputError, match="would now be held out"):
        Line(init=init_path, hold_out=0.2, **options).fit(EDGES)


def test_format_version_1_file_loads_and_initializes_training():
    path = FIXTURE_DIRECTORY / "embedding-1.h5"
    stored = load(path)
    assert stored.vectors.shape == stored.partners.shape == (20, 8)
    assert (stored.counts.sum(), len(stored.history.loss), stored.params["dim"]) == (12_000, 5, 8)
    estimator = make_word2vec(init=path, dim=8, learning_rate=1e-9, device="cpu")
    vectors = estimator.fit([["0_0", "0_1"]])
    np.testing.assert_allclose(
        vectors.partners[vectors.rows["1_1"]], stored.partners[stored.rows["1_1"]]
    )
    assert compute_topic_purity(vectors) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "initial.h5", "dim": 64}, "dim must be 32, not 64"),
        ({"init": "absent.h5"}, "no such file"),
    ],
)
def test_invalid_init_raises_input_error(init_path, monkeypatch, options, message):
    monkeypatch.chdir(init_path.parent)
    make_word2vec(epochs=1, device="cpu").fit(SENTENCES).save(init_path)
    with pytest.raises(InputError, match=message):
        make_word2vec(device="cpu", **options).fit(SENTENCES)
