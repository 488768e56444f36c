"""Validation metrics and callbacks on several ranks. The root has no rows."""

import numpy as np
import pytest
from sklearn import metrics
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor


class PrunedError(Exception):
    pass


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def fit_estimator(estimator, objective, comm, callbacks=None, row_count=300):
    rows = np.arange(row_count)
    if comm:
        rows = np.array_split(rows, comm.size - 1)[comm.rank - 1] if comm.rank else rows[:0]
    training_set = [array[rows] for array in datasets.make_table(objective, row_count)]
    weights = np.random.default_rng(0).uniform(0, 2, row_count)
    valid = (*datasets.make_table(objective, row_count, seed=1), weights)
    valid = tuple(array[rows] for array in valid)
    return estimator.fit(*training_set, valid=valid, callbacks=callbacks, comm=comm)


# The larger validation set is scored on the device, and the smaller one on the host.
@pytest.mark.parametrize(("objective", "row_count"), [("binary", 300), ("multiclass", 2100)])
def test_scores_do_not_depend_on_the_rank_count(comm, device, objective, row_count):
    metric = ["average_precision", "auc", metrics.log_loss, metrics.get_scorer("f1_macro")]
    estimator = BoostedTreesClassifier(rounds=2, max_depth=2, metric=metric, device=device)
    expected = fit_estimator(estimator, objective, None, row_count=row_count).history_.metrics
    actual = fit_estimator(estimator, objective, comm, row_count=row_count).history_.metrics
    np.testing.assert_equal(actual, expected)


def test_loss_change_does_not_depend_on_the_rank_count(comm, device):
    def compute_poisson_pairs(labels, margins):
        return np.exp(margins) - labels, np.exp(margins)

    estimator = BoostedTreesRegressor(
        objective=compute_poisson_pairs, rounds=2, max_depth=2, device=device
    )
    expected = fit_estimator(estimator, "poisson", None).history_.metrics
    np.testing.assert_equal(fit_estimator(estimator, "poisson", comm).history_.metrics, expected)


def test_callback_on_one_rank_stops_all_ranks(comm, device):
    callbacks = [lambda report: report.round == 2] if comm.rank == 1 else None
    estimator = BoostedTreesClassifier(rounds=9, max_depth=2, device=device)
    assert len(fit_estimator(estimator, "binary", comm, callbacks).forest_.trees) == 2


@pytest.mark.parametrize(
    "error", [PrunedError("a b"), SystemExit("a b"), UnpicklableError("a", "b")]
)
def test_exception_of_a_callback_on_one_rank_is_raised_on_all_ranks(comm, error):
    def raise_error(report):
        if comm.rank == 1:
            raise error

    is_replaced = isinstance(error, UnpicklableError) and comm.rank != 1
    estimator = BoostedTreesClassifier(rounds=9, max_depth=2, device="cpu")
    with pytest.raises(RuntimeError if is_replaced else type(error), match="a b") as raised:
        fit_estimator(estimator, "binary", comm, raise_error)
    assert (raised.value is error) == (comm.rank == 1)


def test_exception_of_a_metric_function_is_raised_on_all_ranks(comm):
    def raise_error(y, predictions, sample_weight):
        raise PrunedError(f"{len(y)} rows")

    estimator = BoostedTreesClassifier(rounds=9, max_depth=2, metric=raise_error, device="cpu")
    with pytest.raises(PrunedError, match="300 rows"):
        fit_estimator(estimator, "binary", comm)
