"""The functions that `fit` calls after each round."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier, InputError

TRAINING_SET, VALIDATION_SET = (datasets.make_table("binary", 300, seed=seed) for seed in (0, 1))


def fit_classifier(callbacks=None, valid=VALIDATION_SET, **options):
    estimator = BoostedTreesClassifier(**{"device": "cpu"} | options)
    return estimator.fit(*TRAINING_SET, valid=valid, callbacks=callbacks)


@pytest.mark.parametrize("set_count", [0, 1, 2])
def test_reports_equal_the_history(device, set_count):
    reports = []
    valid = [VALIDATION_SET, TRAINING_SET][:set_count]
    estimator = fit_classifier(reports.append, valid, rounds=3, metric="auc", device=device)
    history = estimator.history_
    assert [report.round for report in reports] == [1, 2, 3]
    assert [report.loss for report in reports] == history.loss.tolist()
    assert len(history.metrics) == set_count
    for index, report in enumerate(reports):
        assert report.scores == {name: scores[index] for name, scores in history.metrics.items()}


def test_stopped_model_keeps_its_rounds_and_later_callbacks_see_the_last(device):
    reports = []
    callbacks = [lambda report: np.int64(report.round) == 4, reports.append]
    stopped = fit_classifier(callbacks, rounds=50, device=device)
    assert len(reports) == len(stopped.history_.loss) == 4
    expected = fit_classifier(rounds=4, device=device)
    datasets.assert_models_bitwise_equal(stopped.forest_, expected.forest_)


def test_stopped_model_keeps_the_best_round_with_early_stopping():
    stopped = fit_classifier(lambda report: report.round == 30, rounds=99, early_stopping=50)
    best_round = 1 + stopped.history_.metrics["log_loss"].argmin()
    assert best_round < len(stopped.history_.loss) == 30
    datasets.assert_models_bitwise_equal(stopped.forest_, fit_classifier(rounds=best_round).forest_)


def test_only_true_stops_training():
    assert len(fit_classifier([lambda report: 17], rounds=3).history_.loss) == 3


class TrialPrunedError(Exception):
    """What a tuning library raises from a callback."""


def test_exception_reaches_the_caller_and_the_run_resumes(device, tmp_path):
    error = TrialPrunedError("round 3")

    def prune_trial(report):
        if report.round == 3:
            raise error

    options = {"rounds": 5, "checkpoint": tmp_path / "run.h5", "checkpoint_every": 0}
    with pytest.raises(TrialPrunedError) as raised:
        fit_classifier(prune_trial, device=device, **options)
    assert raised.value is error
    reports = []
    resumed = fit_classifier(reports.append, device=device, **options)
    assert [report.round for report in reports] == [3, 4, 5]
    expected = fit_classifier(rounds=5, device=device)
    datasets.assert_models_bitwise_equal(resumed.forest_, expected.forest_)


@pytest.mark.parametrize("callbacks", ["print", [print, None], [object()], [dict]])
def test_callback_that_is_not_a_function_is_rejected(callbacks):
    with pytest.raises(InputError, match="callbacks must be functions"):
        fit_classifier(callbacks, rounds=1)
