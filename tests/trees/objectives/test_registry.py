"""The contract of every registered objective. A new objective needs an entry in CASES."""

import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import NamedTuple, get_args

import numpy as np
import pytest
import scipy.special
import xgboost
from sklearn.metrics import mean_tweedie_deviance
from support import datasets
from support import tree_references as references

import hpcembed
from hpcembed.runtime.compilation.sources import PACKAGE_DIRECTORY, read_kernel_source
from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.options import get_flag_type, serialize_options
from hpcembed.trees.cpu import losses as cpu_losses
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.objectives.base import PRECOMPUTED_KERNEL
from hpcembed.trees.objectives.gradients import TrainingLoss
from hpcembed.trees.objectives.registry import OBJECTIVE_CLASSES
from hpcembed.trees.options import TreeOptions

HUBER_DELTA = 1.5


class Case(NamedTuple):
    """How to test an objective."""

    target_kind: str  # the argument of `datasets.make_table`
    # Maps (margins, labels) to (gradients, Hessians, summed loss). None if they are precomputed.
    compute_reference: Callable | None
    options: dict | None = None
    class_count: int | None = None
    min_label: int = 0


def compute_pinball_reference(quantile, margins, labels):
    """The nonzero labels must be 1, which makes the smoothing width 0.02."""
    errors = margins.astype(np.float64) - labels
    slopes = (errors > 0) - quantile
    return slopes * np.minimum(abs(errors) / 0.02, 1), np.ones_like(errors), (slopes * errors).sum()


def compute_huber_reference(margins, labels):
    errors = margins.astype(np.float64) - labels
    losses = scipy.special.huber(HUBER_DELTA, errors)
    return errors.clip(-HUBER_DELTA, HUBER_DELTA), np.ones_like(errors), losses.sum()


def compute_tweedie_reference(power, margins, labels):
    """The nonzero labels must be 1, which makes the factor of the gradient pairs 1."""
    means = np.exp(margins.astype(np.float64))
    loss = len(labels) * mean_tweedie_deviance(labels.astype(float), means[0], power=power)
    weights = means ** (1 - power)
    return weights * (means - labels), weights * (means + labels) / 2, loss


CASES = {
    "regression": Case("regression", partial(references.compute_gradients, "regression")),
    "absolute": Case("absolute", partial(compute_pinball_reference, 0.5)),
    "quantile": Case("quantile", partial(compute_pinball_reference, 0.8), {"quantile": 0.8}),
    "poisson": Case("poisson", partial(references.compute_gradients, "poisson")),
    "huber": Case("absolute", compute_huber_reference),
    "tweedie": Case("poisson", partial(compute_tweedie_reference, 1.3), {"tweedie_power": 1.3}),
    "gamma": Case("poisson", partial(compute_tweedie_reference, 2), min_label=1),
    "binary": Case("binary", partial(references.compute_gradients, "binary"), class_count=2),
    "multiclass": Case(
        "multiclass", partial(references.compute_gradients, "multiclass"), class_count=5
    ),
    "ranking": Case("ranking", None),
}
KERNEL_OBJECTIVES = [
    name for name, cls in OBJECTIVE_CLASSES.items() if cls.loss_kernel != PRECOMPUTED_KERNEL
]


def test_every_registered_objective_has_a_case():
    assert CASES.keys() == OBJECTIVE_CLASSES.keys()


@pytest.mark.parametrize("name", OBJECTIVE_CLASSES)
def test_loss_kernel_exists_for_both_devices(name):
    kernel_name = OBJECTIVE_CLASSES[name].loss_kernel
    assert hasattr(cpu_losses, kernel_name)
    assert f"LossTerms {kernel_name}(" in read_kernel_source("trees/cuda/losses.cuh")


@pytest.mark.parametrize("name", KERNEL_OBJECTIVES)
def test_gradients_and_loss_match_reference(context, name):
    case, device, rng = CASES[name], context.device, np.random.default_rng(0)
    row_count = 2345
    params = serialize_options(TreeOptions(**case.options or {}))
    classes = np.arange(case.class_count) if case.class_count else None
    objective = OBJECTIVE_CLASSES[name](params, classes)
    objective.intercept = np.zeros(objective.output_count)
    objective.huber_delta = HUBER_DELTA
    margins = rng.normal(0, 3, (objective.output_count, row_count)).astype(np.float32)
    labels = rng.integers(case.class_count or 2, size=row_count).astype(np.float32) + case.min_label
    dataset = Dataset(None, device.to_device(labels), None, None)

    loss = TrainingLoss(objective, None, dataset, context)
    loss.update_gradients(device.to_device(margins))

    *expected_pairs, expected_loss = case.compute_reference(margins, labels)
    pairs = to_host(loss.gradients)
    np.testing.assert_allclose(pairs, np.stack(expected_pairs, axis=2), atol=1e-6, rtol=1e-5)
    assert loss.local_sum.item() == pytest.approx(expected_loss, rel=1e-5)
    exponents = pairs.view(np.uint32) >> 23 & 255
    expected_counts = (exponents[..., None] == np.arange(256)).sum(axis=1)
    assert np.array_equal(to_host(loss.exponent_counts), expected_counts)


@pytest.mark.parametrize("name", OBJECTIVE_CLASSES)
def test_objective_trains_validates_saves_and_exports(device, name, tmp_path):
    case, objective_class = CASES[name], OBJECTIVE_CLASSES[name]
    features, target = datasets.make_table(case.target_kind, 1000)
    target = target + case.min_label if case.min_label else target
    group = [20] * 50 if objective_class.requires_query_groups else None
    estimator_class = (
        hpcembed.BoostedTreesClassifier
        if objective_class.is_classification
        else hpcembed.BoostedTreesRegressor
    )
    estimator = estimator_class(objective=name, rounds=5, device=device, **case.options or {})
    estimator.fit(features, target, group=group, valid=(features, target, None, group))
    assert estimator.history_.loss[-1] < estimator.history_.loss[0]
    assert list(estimator.history_.metrics) == [objective_class.default_metric]
    assert estimator.best_round_ > 1

    expected = datasets.compute_predictions(estimator, features)
    estimator.save(tmp_path / "model.h5")
    loaded = hpcembed.load(tmp_path / "model.h5").set_params(device=device)
    assert type(loaded.forest_.objective) is objective_class
    assert loaded.forest_.objective.hyperparameters == (case.options or {})
    assert np.array_equal(datasets.compute_predictions(loaded, features), expected)

    booster = xgboost.Booster({"nthread": 1}, model_file=loaded.export(tmp_path / "model.json"))
    np.testing.assert_allclose(booster.inplace_predict(features), expected, atol=1e-5, rtol=1e-5)


def test_option_choices_and_help_follow_registry():
    options = {option.name: option for option in fields(TreeOptions)}
    assert get_args(get_flag_type(options["objective"])) == ("auto", *OBJECTIVE_CLASSES)
    for name, objective_class in OBJECTIVE_CLASSES.items():
        assert f"{name} ({objective_class.description})" in options["objective"].metadata["help"]
        assert objective_class.default_metric in options["metric"].metadata["help"]


def test_importing_options_does_not_import_numeric_libraries():
    script = "import sys, hpcembed.trees.options; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "hpcembed.trees.objectives.registry" in modules
    assert not {"numpy", "numba", "scipy"} & set(modules)


def test_only_objectives_package_compares_objective_names():
    comparison = re.compile(r"objective(\.name)? (==|!=|in|not in) ")
    offending_paths = [
        path
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if path.parent.name != "objectives" and comparison.search(path.read_text(encoding="utf-8"))
    ]
    assert offending_paths == []
