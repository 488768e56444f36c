"""Objectives with several independent outputs: one per target, or one per quantile.

Each output is trained as a model of its own would be, by a single-output component objective.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hpcembed.runtime.devices.base import Array, get_array_module
from hpcembed.runtime.errors import InputError
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.quantiles import parse_quantiles
from hpcembed.trees.objectives.regression import AbsoluteErrorObjective, QuantileObjective


def make_objective(
    objective_class: type[Objective],
    params: Mapping[str, Any],
    classes: np.ndarray | None,
    target_names: Sequence[str] | np.ndarray | None,
) -> Objective:
    """Return an objective of `objective_class`, with a component for each target or quantile."""
    objective = objective_class(params, classes)
    quantiles = parse_quantiles(params["quantile"]) if objective_class is QuantileObjective else []
    if target_names is None:
        return MultiQuantileObjective(objective, quantiles) if len(quantiles) > 1 else objective
    if objective.is_classification or objective.requires_query_groups:
        raise InputError(
            f"objective={objective.name!r} takes one target, not {len(target_names)}; only "
            "regression objectives take several"
        )
    if len(quantiles) > 1:
        raise InputError(
            f"quantile={params['quantile']} takes one target, not {len(target_names)}; train a "
            "model for each target, or for each quantile"
        )
    return MultiTargetObjective(objective, target_names)


class MultiOutputObjective(Objective):
    """The components of a model with several independent outputs, which share a class."""

    def __init__(self, template: Objective, component_params: list[Mapping[str, Any]]) -> None:
        """`template` is an objective of that class, with the hyperparameters of the whole model."""
        self._components = [type(template)(params) for params in component_params]
        self.hyperparameters = template.hyperparameters
        self.classes = None
        self.name = template.name
        self.default_metric = template.default_metric
        self.default_max_step = template.default_max_step
        self.has_identity_link = template.has_identity_link
        self.max_offset = template.max_offset
        self.xgboost_name = template.xgboost_name
        self.xgboost_section = template.xgboost_section
        self.xgboost_base_score = template.xgboost_base_score

    @property
    def components(self) -> list[Objective]:
        return self._components

    @property
    def output_count(self) -> int:
        return len(self._components)

    @property
    def intercept(self) -> np.ndarray:
        return np.concatenate([component.intercept for component in self._components])

    @intercept.setter
    def intercept(self, values: np.ndarray) -> None:
        # A damaged file may have too many or too few values, which `check_model` reports.
        parts = np.array_split(values, self.output_count)
        for component, part in zip(self._components, parts, strict=True):
            component.intercept = part

    @property
    def label_center(self) -> np.ndarray:
        return np.array([component.label_center for component in self._components])

    @property
    @abstractmethod
    def output_names(self) -> list[str]: ...

    def compute_intercept(self, *_: Any) -> np.ndarray:
        raise TypeError("each of the components computes its own intercept")

    def split_margins(self, margins: Array) -> list[Array]:
        return [margins[:, index : index + 1] for index in range(self.output_count)]

    def compute_predictions(self, margins: Array) -> Array:
        """Return the predictions as float64 (rows, outputs)."""
        columns = [
            component.compute_predictions(margins[:, index : index + 1])
            for index, component in enumerate(self._components)
        ]
        return get_array_module(margins).stack(columns, axis=1)


class MultiTargetObjective(MultiOutputObjective):
    """One output for each column of the labels."""

    target_names: list[str]

    def __init__(self, template: Objective, target_names: Iterable[str]) -> None:
        self.target_names = list(target_names)
        super().__init__(template, [template.hyperparameters] * len(self.target_names))
        if isinstance(template, QuantileObjective):
            # XGBoost would take the outputs for quantiles, and sort them. This has the same link.
            template = AbsoluteErrorObjective({})
        self.xgboost_name, self.xgboost_section = template.xgboost_name, template.xgboost_section
        self._xgboost_parameters = template.get_xgboost_parameters()

    @property
    def output_names(self) -> list[str]:
        return self.target_names

    def get_xgboost_parameters(self) -> dict[str, Any]:
        return self._xgboost_parameters


class MultiQuantileObjective(MultiOutputObjective):
    """One output for each quantile of a single target.

    The predictions of a row are sorted, so quantiles never cross. Sorting cannot raise a row's
    total pinball loss, and it preserves monotonic constraints.
    """

    def __init__(self, template: Objective, quantiles: list[float]) -> None:
        super().__init__(template, [{"quantile": quantile} for quantile in quantiles])
        self._quantiles = quantiles

    @property
    def output_names(self) -> list[str]:
        return [f"quantile_{quantile}" for quantile in self._quantiles]

    def split_margins(self, margins: Array) -> list[Array]:
        centers = get_array_module(margins).asarray(self.label_center)
        return super().split_margins(self.compute_predictions(margins) - centers)

    def compute_predictions(self, margins: Array) -> Array:
        predictions = super().compute_predictions(margins)
        predictions.sort(axis=1)
        return predictions

    def get_xgboost_parameters(self) -> dict[str, Any]:
        return {"quantile_alpha": self._quantiles}
