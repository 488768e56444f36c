"""Validation and scoring of a model with a custom objective."""

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from support import datasets
from support import tree_references as references

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.readers.options import TableOptions
from hpcembed.trees.prediction import predict_files

TRAINING_SET, VALIDATION_SET = (datasets.make_table("poisson", 1000, seed=seed) for seed in (0, 1))


def compute_poisson_pairs(labels, margins):
    return np.exp(margins) - labels, np.exp(margins)


def compute_pinball_pairs(labels, margins):
    return (margins > labels) - 0.9, 1


def fit_regressor(objective, valid=VALIDATION_SET, callbacks=None, **options):
    estimator = BoostedTreesRegressor(objective=objective, **{"device": "cpu"} | options)
    return estimator.fit(*TRAINING_SET, valid=valid, callbacks=callbacks)


def test_custom_poisson_stops_at_the_round_of_the_built_in_objective(device):
    options = {"rounds": 200, "early_stopping": 10, "max_depth": 4, "max_step": 0.7}
    custom = fit_regressor(compute_poisson_pairs, device=device, **options)
    built_in = fit_regressor("poisson", device=device, **options)
    assert list(custom.history_.metrics) == ["loss_change"]
    assert custom.best_round_ == built_in.best_round_ > 5


def test_loss_change_is_that_of_the_true_loss_with_weights_and_offsets(device):
    features, counts = VALIDATION_SET
    weights, offsets = np.random.default_rng(0).uniform(0, 2, (2, len(counts)))
    estimator = BoostedTreesRegressor(objective=compute_poisson_pairs, rounds=6, device=device)
    estimator.fit(*TRAINING_SET, offset=offsets, valid=(features, counts, weights, None, offsets))
    initial_margins = estimator.forest_.objective.intercept + offsets
    losses = [
        mean_poisson_deviance(counts, np.exp(margins), sample_weight=weights) / 2
        for margins in (initial_margins, *estimator.staged_predict(features, offset=offsets))
    ]
    expected = np.array(losses[1:]) - losses[0]
    np.testing.assert_allclose(estimator.history_.metrics["loss_change"], expected, rtol=2e-3)


def test_loss_change_follows_a_loss_that_is_not_smooth():
    estimator = fit_regressor(compute_pinball_pairs, rounds=40, learning_rate=1)
    features, counts = VALIDATION_SET
    stages = estimator.staged_predict(features)
    losses = np.array([mean_pinball_loss(counts, stage, alpha=0.9) for stage in stages])
    changes = estimator.history_.metrics["loss_change"]
    np.testing.assert_allclose(changes - changes[0], losses - losses[0], atol=0.02 * losses[0])
    assert list(estimator.history_.metrics) == ["loss_change", "rmse"]


def test_loss_change_of_a_classifier_is_that_of_its_log_loss():
    def compute_softmax_pairs(labels, margins):
        gradients, hessians, _ = references.compute_gradients("multiclass", margins.T, labels)
        return gradients.T, hessians.T

    table = datasets.make_table("multiclass", 300)
    estimator = BoostedTreesClassifier(
        objective=compute_softmax_pairs, rounds=4, metric="loss_change,log_loss", device="cpu"
    )
    scores = estimator.fit(*table, valid=table).history_.metrics
    np.testing.assert_allclose(*map(np.diff, scores.values()), rtol=1e-3)


def test_resumed_run_has_the_same_loss_changes(device, tmp_path):
    def interrupt_run(report):
        if report.round == 4:
            raise KeyboardInterrupt

    options = {"rounds": 6, "device": device}
    expected = fit_regressor(compute_poisson_pairs, **options).history_.metrics
    options |= {"checkpoint": tmp_path / "run.h5", "checkpoint_every": 0}
    with pytest.raises(KeyboardInterrupt):
        fit_regressor(compute_poisson_pairs, callbacks=interrupt_run, **options)
    resumed = fit_regressor(compute_poisson_pairs, **options)
    np.testing.assert_equal(resumed.history_.metrics, expected)


def test_initial_model_is_kept_if_its_loss_is_lowest():
    initial = BoostedTreesRegressor(objective=compute_poisson_pairs, rounds=40, device="cpu")
    initial.fit(*VALIDATION_SET)
    assert fit_regressor("auto", init=initial, rounds=9, early_stopping=2).best_round_ == 0


def test_built_in_metrics_need_the_identity_link(tmp_path, caplog):
    table_path = datasets.write_csv_table(tmp_path / "table.csv", *TRAINING_SET)
    model_path = tmp_path / "model.h5"

    def score_model():
        return predict_files(
            model_path, [table_path], tmp_path / "o.csv", True, TableOptions(), None
        )

    estimator = BoostedTreesRegressor(rounds=2, metric="loss_change,mae", device="cpu")
    estimator.set_params(objective=compute_pinball_pairs).fit(table_path, "y").save(model_path)
    errors = estimator.predict(table_path) - TRAINING_SET[1]
    assert score_model()["mae"] == pytest.approx(abs(errors).mean())

    with pytest.raises(InputError, match=r"metric='mae' compares.*use loss_change"):
        estimator.set_params(objective=compute_poisson_pairs).fit(table_path, "y")
    estimator.set_params(metric=None).fit(table_path, "y").save(model_path)
    with pytest.raises(InputError, match=r"link is not the identity; omit --score"):
        score_model()

    del estimator.forest_.params["custom_link"]
    estimator.save(model_path)
    assert "rmse" in score_model()
    assert "only if its link is the identity" in caplog.text


@pytest.mark.parametrize(
    ("objective", "metric", "message"),
    [
        ("poisson", "loss_change", "needs a function as objective"),
        (lambda _, margins: (margins - TRAINING_SET[1], 1), None, "needs the training rows"),
        (lambda labels, margins: (margins - np.log(labels + 1), 1), None, "not finite for a valid"),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_unusable_loss_change_raises_descriptive_error(objective, metric, message):
    with pytest.raises(InputError, match=message):
        fit_regressor(
            objective,
            (TRAINING_SET[0][:2], [-1, 0]) if metric is None else None,
            metric=metric,
            rounds=1,
        )


def test_loss_change_of_several_targets_is_the_mean_of_their_relative_changes():
    features, counts = TRAINING_SET
    targets = np.column_stack([counts, 2 * counts[::-1]])
    estimator = BoostedTreesRegressor(objective=compute_poisson_pairs, rounds=2, device="cpu")
    changes = [
        estimator.fit(features, target, valid=(features, target)).history_.metrics["loss_change"]
        for target in (targets, *targets.T)
    ]
    initial_losses = targets.var(axis=0) / (2 * targets.mean(axis=0))  # gradient² / (2 Hessian)
    expected = (np.column_stack(changes[1:]) / initial_losses).mean(axis=1)
    np.testing.assert_allclose(changes[0], expected, rtol=1e-3)
