"""Validation metrics that are Python functions, or scorers of scikit-learn."""

import inspect
from typing import Any

import numpy as np
import sklearn.metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.distributed.user_errors import allgather_user_errors
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.metrics.option import (
    MetricFunction,
    get_function_name,
    is_scorer,
    unwrap_function,
)
from hpcembed.trees.objectives.base import Objective

# scikit-learn documents that the name of each of its metrics gives the direction.
_HIGHER_IS_BETTER_SUFFIXES = ("_score", "_corrcoef")
_LOWER_IS_BETTER_SUFFIXES = ("_error", "_loss", "_deviance")


def is_function_higher_better(function: MetricFunction) -> bool | None:
    """Return the direction of a scorer or of a metric of scikit-learn, or else None."""
    if is_scorer(function):
        return True
    if not _is_scikit_learn_metric(function):
        return None
    name = get_function_name(function)
    if name.endswith(_LOWER_IS_BETTER_SUFFIXES):
        return False
    return True if name.endswith(_HIGHER_IS_BETTER_SUFFIXES) else None


class FunctionMetric:
    """Evaluates a function on the root, with the rows of all ranks. Construction is collective."""

    def __init__(
        self,
        function: MetricFunction,
        objective: Objective,
        dataset: Dataset,
        context: ExecutionContext,
    ) -> None:
        self._function = function
        self._name = get_function_name(function)
        self._objective = objective
        self._communicator = context.communicator
        if dataset.weights is not None and not _accepts_weights(function):
            raise InputError(
                f"the validation set has weights, but the metric function {self._name} has no "
                "sample_weight parameter"
            )
        self._labels = self._gather_rows(dataset.labels)
        self._weights = None if dataset.weights is None else self._gather_rows(dataset.weights)
        self._method_name = _select_method_name(function, objective)

    def __call__(self, margins: Array) -> float:
        """Collective. Return the function's value for `margins`, which are (rows, outputs)."""
        gathered_margins = self._gather_rows(margins)
        score = 0.0
        with allgather_user_errors(self._communicator):
            if self._communicator.is_root:
                score = self._convert_score(self._call_function(gathered_margins))
        return self._communicator.allgather(score)[0]

    def _gather_rows(self, array: Array) -> np.ndarray:
        """Collective. Return a copy of all ranks' rows on the root, and no rows elsewhere."""
        local_rows = to_host(array)
        return np.concatenate(self._communicator.gather(local_rows) or [local_rows[:0]])

    def _call_function(self, margins: np.ndarray) -> Any:
        objective, labels = self._objective, self._labels.copy()  # the function may modify it
        keywords = {} if self._weights is None else {"sample_weight": self._weights.copy()}
        predictor_class = _MarginClassifier if objective.is_classification else _MarginRegressor
        predictor = predictor_class(objective)
        if is_scorer(self._function):
            labels = labels if objective.classes is None else objective.classes.take(labels)
            return self._function(predictor, margins, labels, **keywords)
        return self._function(labels, getattr(predictor, self._method_name)(margins), **keywords)

    def _convert_score(self, score: Any) -> float:
        if isinstance(score, tuple | list) or np.ndim(score) or not hasattr(score, "__float__"):
            raise InputError(
                f"the metric function {self._name} must return one number, not {score!r:.200}"
            )
        return float(score)


class _MarginPredictor(BaseEstimator):
    """The estimator that a scorer receives. Its input is margins, so no tree is evaluated again."""

    def __init__(self, objective: Any) -> None:
        self.objective = objective

    def compute_predictions(self, margins: np.ndarray) -> np.ndarray:
        return self.objective.compute_predictions(margins.astype(np.float64))


class _MarginRegressor(RegressorMixin, _MarginPredictor):
    def predict(self, margins: np.ndarray) -> np.ndarray:
        return self.compute_predictions(margins)


class _MarginClassifier(ClassifierMixin, _MarginPredictor):
    @property
    def classes_(self) -> np.ndarray:
        return self.objective.classes

    def predict_class_indices(self, margins: np.ndarray) -> np.ndarray:
        return self.objective.predict_class_indices(margins).astype(np.int64)

    def predict(self, margins: np.ndarray) -> np.ndarray:
        return self.classes_.take(self.predict_class_indices(margins))

    def predict_proba(self, margins: np.ndarray) -> np.ndarray:
        return self.objective.compute_probabilities(margins.astype(np.float64))

    def decision_function(self, margins: np.ndarray) -> np.ndarray:
        return self.objective.compute_decision_values(margins)


def _select_method_name(function: MetricFunction, objective: Objective) -> str:
    """Return the method of `_MarginPredictor` whose result a function other than a scorer takes."""
    if objective.is_classification and _is_scikit_learn_metric(function):
        function = unwrap_function(function)
        parameter_names = inspect.signature(function).parameters.keys()
        if "pred_decision" in parameter_names:
            return "decision_function"
        is_regression_metric = function.__module__.endswith("_regression")
        if not is_regression_metric and parameter_names.isdisjoint({"y_score", "y_proba"}):
            return "predict_class_indices"
    return "compute_predictions"


def _is_scikit_learn_metric(function: MetricFunction) -> bool:
    """Compare identities, since a wrapper may copy the name and the module of such a metric."""
    return getattr(sklearn.metrics, get_function_name(function), None) is unwrap_function(function)


def _accepts_weights(function: MetricFunction) -> bool:
    parameters = inspect.signature(unwrap_function(function)).parameters.values()
    return any(item.name == "sample_weight" or item.kind is item.VAR_KEYWORD for item in parameters)
