"""Options that are inherited from `init` on several ranks."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesRegressor, InputError, Word2Vec

FEATURES, TARGET = datasets.make_table("regression", row_count=300)


def fit_regressor(comm, **options):
    rows = slice(None) if comm is None or comm.rank == 0 else slice(0)  # other ranks have no rows
    return BoostedTreesRegressor(**options).fit(FEATURES[rows], TARGET[rows], comm=comm)


def test_trees_continue_with_the_options_of_the_model(comm, device):
    options = {"learning_rate": 0.02, "max_depth": 2, "device": device}
    initial = fit_regressor(comm, rounds=2, **options)
    continued = fit_regressor(comm, rounds=2, init=initial, device=device)
    expected = fit_regressor(None, rounds=4, **options)
    datasets.assert_models_bitwise_equal(continued.forest_, expected.forest_)


def test_option_that_only_one_rank_gives_raises_on_all_ranks(comm):
    initial = fit_regressor(comm, rounds=1, learning_rate=0.02, device="cpu")
    learning_rate = 0.3 if comm.rank == 1 else None
    with pytest.raises(InputError, match="learning_rate"):
        fit_regressor(comm, init=initial, learning_rate=learning_rate, device="cpu")


def test_vectors_in_memory_continue_with_their_options(comm, device):
    sentences = datasets.make_topic_sentences()[comm.rank : 300 : comm.size]
    options = {"model": "skipgram", "dim": 12, "sample": 0}
    initial = Word2Vec(epochs=1, device=device, **options).fit(sentences, comm)
    estimator = Word2Vec(init=initial, epochs=1, learning_rate=1e-9, device=device)
    continued = estimator.fit(sentences, comm)
    assert options.items() <= continued.params.items()
    np.testing.assert_allclose(continued[initial.keys], initial.vectors, atol=1e-4)
