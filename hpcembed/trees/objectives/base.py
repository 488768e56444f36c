"""The base class of objectives.

To add an objective, write a subclass in one of the modules that `registry` lists, and its loss
kernel in cpu/losses.py and cuda/losses.cuh. The options, metrics, model files and XGBoost export
find it through `registry`.

`hpcembed --help` imports this module and those, so they import NumPy only inside methods.
NumPy's functions dispatch CuPy arrays to CuPy, so the methods run on either device.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hpcembed.runtime.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from hpcembed.runtime.context import ExecutionContext
    from hpcembed.runtime.devices.base import Array
    from hpcembed.trees.data.dataset import Dataset
    from hpcembed.trees.data.query_groups import QueryGroups

# Takes (objective, margins, labels), and returns the term of each row.
type RowMetric = Callable[[Any, Array, Array], Array]

# The loss kernel of an objective that overrides `precompute_gradients`.
PRECOMPUTED_KERNEL = "evaluate_precomputed"
# Probabilities and expected counts are clipped to this before their logarithm is taken.
MIN_LOG_ARGUMENT = 1e-15


class Objective(ABC):
    """A loss function, with its intercept, link function, label checks and export format.

    A margin is the raw output of the model, before the inverse link function. The methods take
    margins as float32 (rows, outputs), unless they say otherwise.
    """

    name: str  # the value of the `objective` option; only classes that set it are registered
    description: str  # what the model predicts, for the option's help
    loss_kernel: str  # the function in cpu/losses.py and cuda/losses.cuh
    loss_scale = 1  # the loss in the history is this multiple of the kernel's
    default_metric: str
    # Defines `default_metric` as a weighted mean to minimize, if `metrics` lacks it.
    compute_metric_terms: RowMetric | None = None
    default_max_step = math.inf
    hyperparameter_names: tuple[str, ...] = ()  # the options that parameterize the loss
    is_classification = False
    requires_query_groups = False
    has_identity_link = False  # if so, training subtracts the offsets from the labels, in float64
    max_offset = 1000.0  # in magnitude; float32 margins then still resolve 1e-4

    xgboost_name: str
    xgboost_section = "reg_loss_param"  # the JSON key of `get_xgboost_parameters()`
    xgboost_base_score = 0.0  # the prediction for a margin of 0, as XGBoost expects it

    intercept: np.ndarray  # float64 (outputs); set from `compute_intercept` or from a stored model
    huber_delta: float | None = None  # if set, leaves are refitted to the Huber loss
    target_names: list[str] | None = None  # set only if the labels are (rows, several targets)

    def __init__(self, params: Mapping[str, Any], classes: np.ndarray | None = None) -> None:
        """`params` holds the options by name. `classes` are the sorted labels of a classifier."""
        self.hyperparameters = {name: params[name] for name in self.hyperparameter_names}
        self.classes = classes

    @property
    def output_count(self) -> int:
        """The number of margins per row, and so of trees per round."""
        return 1

    @property
    def components(self) -> list[Objective]:
        """The objectives that train independently: one per target or quantile, or only this one."""
        return [self]

    @property
    def output_names(self) -> list[str] | None:
        """The name of each component, if there are several."""
        return None

    def split_margins(self, margins: Array) -> list[Array]:
        """Return the margins from which each of the components computes its predictions."""
        return [margins]

    @contextmanager
    def name_target_in_errors(self, index: int) -> Iterator[None]:
        """Prefix an InputError with the target of component `index`, if there are several."""
        try:
            yield
        except InputError as error:
            if self.target_names is None:
                raise
            raise InputError(f"target {self.target_names[index]!r}: {error}") from error

    @property
    def label_center(self) -> Any:
        """The value that is subtracted from the labels, and added to the margins, in float64.

        With several components, it is a host array of their values.
        """
        return 0.0

    @property
    def initial_margins(self) -> np.ndarray:
        """The float32 margins of a model without trees."""
        return (self.intercept - self.label_center).astype("float32")

    @property
    def leaf_quantile(self) -> float | None:
        """The quantile of its residuals that each leaf is refitted to, if any."""
        return None

    def check_offsets(self, offsets: Array) -> None:
        """Raise InputError if this rank's `offsets`, which are finite, cannot be trained with."""
        if len(offsets) and abs(offsets).max() > self.max_offset:
            raise InputError(
                f"objective={self.name!r} needs offsets from {-self.max_offset:g} to "
                f"{self.max_offset:g}, not {float(offsets[abs(offsets).argmax()]):g}; an offset is "
                "added to the margin, so for an exposure, pass its logarithm"
            )

    def add_offsets(self, margins: Array, offsets: Array | None) -> Array:
        """Return the sum of `margins` and each row's offset, in float64 for the identity link."""
        if offsets is None:
            return margins
        sums = margins + offsets[:, None]
        return sums if self.has_identity_link else sums.astype("float32")

    def check_labels(self, labels: Array) -> None:  # noqa: B027
        """Raise InputError if a numeric label of this rank is invalid. `labels` is not empty."""

    @abstractmethod
    def compute_intercept(self, dataset: Dataset, context: ExecutionContext) -> np.ndarray:
        """Collective. Return the constant margins that minimize the loss, given any offsets."""

    def compute_initial_gradients(self, labels: Array, context: ExecutionContext) -> Array | None:
        """Collective. Return the gradients at the intercept, if they have the unit of the target.

        `labels` are centered.
        """
        return None

    def compute_kernel_parameters(
        self, labels: Array, weights: Array | None, context: ExecutionContext
    ) -> list[float]:
        """Collective. Return the parameters of the loss kernel. `labels` are centered."""
        return []

    def precompute_gradients(
        self,
        margins: Array,
        gradients: Array,
        query_groups: QueryGroups | None,
        context: ExecutionContext,
    ) -> float | None:
        """Collective. Fill `gradients`, if `loss_kernel` is PRECOMPUTED_KERNEL.

        `margins` are (outputs, rows) and `gradients` are (outputs, rows, 2). Return the mean loss,
        or None to report the mean squared gradient.
        """
        raise NotImplementedError

    def compute_predictions(self, margins: Array) -> Array:
        """Apply the inverse link function, which by default is the identity."""
        return margins[:, 0].astype("float64") + self.label_center

    def get_xgboost_parameters(self) -> dict[str, Any]:
        return {}
