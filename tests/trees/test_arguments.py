"""Arguments of the public calls with other types than the documented ones."""

import numpy as np
import pandas
import pytest
from support.datasets import make_random_vectors

import hpcembed
from hpcembed import BoostedTreesRegressor, InputError, Word2Vec

FRAME = pandas.DataFrame({"area": [1.0, 2, 3, 4], "name": [4, 3, 2, 1], "y": [1.0, 2, 3, 5]})
FEATURES, TARGET = FRAME[["area", "name"]].to_numpy(), FRAME["y"].to_numpy()


def fit_regressor(*arguments, **keywords):
    return BoostedTreesRegressor(rounds=1, device="cpu").fit(*arguments, **keywords)


@pytest.mark.parametrize("ignore", ["name", np.int64(1), {"name"}, pandas.Index(["name"])])
def test_ignore_accepts_one_column_or_any_collection(ignore):
    estimator = fit_regressor(FRAME, "y", ignore=ignore, categorical=None)
    assert estimator.feature_names_in_.tolist() == ["area"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_regressor(FRAME, "y", categorical=[False, True]), "categorical must list"),
        (lambda: fit_regressor(FRAME.to_dict(), "y"), "X must be an array, .* not dict"),
        (lambda: fit_regressor(FRAME, "y", valid=0.2), "set valid_fraction"),
        (lambda: fit_regressor(FEATURES, TARGET, valid=[FEATURES, TARGET]), r"tuple \(X, y\)"),
        (lambda: fit_regressor(FEATURES, TARGET, valid=[[FEATURES, TARGET]]), r"tuple \(X, y\)"),
        (lambda: fit_regressor(FRAME, "y").save(None), "path must be a path, not None"),
        (lambda: Word2Vec().fit([["a"]], "words.h5"), "comm must be an mpi4py communicator"),
        (lambda: Word2Vec(init=Word2Vec()).fit([["a"]]), "Vectors that fit returns, not Word2Vec"),
        (lambda: hpcembed.sample(9, 1, output=True), "output must be a path, not True"),
        (lambda: make_random_vectors().neighbours(np.ones(12), 2.5), "count must be an integer"),
    ],
)
def test_error_names_the_argument(call, message):
    with pytest.raises(InputError, match=message):
        call()
