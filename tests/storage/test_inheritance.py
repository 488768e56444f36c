"""The options that continued embedding training takes from `init`."""

import numpy as np
import pytest
from support.datasets import make_community_edges, make_topic_sentences

from hpcembed import InputError, Line, Node2Vec, Word2Vec

SENTENCES = make_topic_sentences()[:200]
EDGES = make_community_edges(community_count=2)


def fit_vectors(estimator_class, data=None, **options):
    default_data = SENTENCES if estimator_class is Word2Vec else EDGES
    length = {"samples": 1000} if estimator_class is Line else {}
    estimator = estimator_class(epochs=1, device="cpu", threads=1, **length, **options)
    return estimator.fit(data or default_data)


@pytest.mark.parametrize(
    ("estimator_class", "options"),
    [
        (Word2Vec, {"model": "skipgram", "window": 2, "negative": 3, "sample": 0, "seed": 4}),
        (Word2Vec, {"hs": True, "normalize": True, "min_count": 1, "learning_rate": 0.01}),
        (Line, {"order": 2, "directed": True, "hops": 1, "weighted": False, "noise_exponent": 0}),
        (Node2Vec, {"p": 2, "q": 0.5, "walks": 2, "walk_length": 9, "window": 3}),
    ],
)
def test_continuing_on_defaults_equals_repeating_the_options(estimator_class, options, tmp_path):
    initial = fit_vectors(estimator_class, dim=12, **options)
    initial.save(tmp_path / "initial.h5")
    expected = fit_vectors(estimator_class, init=tmp_path / "initial.h5", dim=12, **options)
    for init in (initial, tmp_path / "initial.h5"):
        continued = fit_vectors(estimator_class, init=init)
        assert options.items() <= continued.params.items()
        assert np.array_equal(continued.vectors, expected.vectors)


def test_vectors_in_memory_are_not_modified():
    initial = fit_vectors(Word2Vec, dim=4, sample=0)
    expected_vectors, expected_params = initial.vectors.copy(), initial.params.copy()
    fit_vectors(Word2Vec, init=initial)
    assert np.array_equal(initial.vectors, expected_vectors)
    assert initial.params == expected_params


@pytest.mark.parametrize(
    ("initial_options", "options", "expected"),
    [
        ({"hs": True}, {"negative": 7}, {"hs": False, "negative": 7}),
        ({"hs": True}, {"hs": False}, {"hs": False, "negative": 5}),
        ({"negative": 7}, {"hs": True}, {"hs": True, "negative": 0}),
        ({"negative": 7}, {"hs": False}, {"hs": False, "negative": 7}),
        ({"model": "skipgram"}, {"model": "cbow"}, {"model": "cbow", "learning_rate": 0.05}),
    ],
)
def test_changed_option_resets_the_option_coupled_with_it(initial_options, options, expected):
    initial = fit_vectors(Word2Vec, dim=4, sample=0, **initial_options)
    assert expected.items() <= fit_vectors(Word2Vec, init=initial, **options).params.items()


@pytest.mark.parametrize("name", ["words.bin", "words.vec"])
def test_word2vec_format_gives_the_dimension(name, tmp_path):
    fit_vectors(Word2Vec, dim=7, sample=0).export(tmp_path / name)
    assert fit_vectors(Word2Vec, init=tmp_path / name, sample=0).params["dim"] == 7
    with pytest.raises(InputError, match="dim must be 7, not 128"):
        fit_vectors(Word2Vec, init=tmp_path / name, dim=128)


def test_other_algorithm_inherits_only_options_with_the_same_meaning():
    line = fit_vectors(Line, dim=6, directed=True, negative=2, learning_rate=0.01)
    params = fit_vectors(Node2Vec, init=line, walks=1).params
    expected = {"dim": 6, "directed": True, "negative": 2, "learning_rate": 0.025}
    assert expected.items() <= params.items()
    words = fit_vectors(Word2Vec, dim=6, hs=True, sample=0.1, window=2)
    params = fit_vectors(Node2Vec, init=words, walks=1).params
    assert {"dim": 6, "negative": 5, "sample": 0, "window": 5}.items() <= params.items()
