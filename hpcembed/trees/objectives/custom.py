"""An objective whose gradients come from a Python function."""

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.data.query_groups import QueryGroups
from hpcembed.trees.objectives.base import PRECOMPUTED_KERNEL, Objective
from hpcembed.trees.objectives.regression import CenteredObjective, SquaredErrorObjective
from hpcembed.trees.options import GradientFunction
from hpcembed.trees.reductions import compute_exact_mean

_MAX_BRACKET_DOUBLINGS = 128  # covers the range of float32
_MAX_ROOT_ITERATIONS = 300
_MAX_ROOT_TOLERANCE = 2e-12
_RELATIVE_ROOT_TOLERANCE = 1e-9  # of the largest label


def call_gradient_function(
    function: GradientFunction, labels: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Return the gradient pairs of `margins`, which are (rows, outputs), as (rows, outputs, 2)."""
    shape = margins.shape if margins.shape[1] > 1 else margins.shape[:1]
    result = function(labels.copy(), margins.reshape(shape))
    try:
        components = [np.broadcast_to(component, shape) for component in result]
        return np.stack(components, -1, dtype=float).reshape(*margins.shape, 2)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the objective function must return gradients and Hessians of shape {shape}: {error}"
        ) from error


class CustomObjective(Objective):
    """Replaces the gradients of a built-in objective during one training run.

    The model stores the built-in objective, which supplies the link function, the metrics and the
    export format. This class is therefore not in the registry.
    """

    loss_kernel = PRECOMPUTED_KERNEL

    def __init__(
        self, function: GradientFunction, base_objective: Objective, dataset: Dataset
    ) -> None:
        super().__init__({}, base_objective.classes)
        self._function = function
        self._base_objective = base_objective
        self._labels = to_host(dataset.labels)
        self._offsets = None  # those that the margins of training do not include
        if dataset.offsets is not None and base_objective.has_identity_link:
            self._offsets = to_host(dataset.offsets)

    @property
    def output_count(self) -> int:
        return self._base_objective.output_count

    @property
    def label_center(self) -> float:
        return self._base_objective.label_center

    def compute_intercept(self, dataset: Dataset, context: ExecutionContext) -> np.ndarray:
        # The mean label does not suit a regressor, because the function may have its own link.
        if isinstance(self._base_objective, SquaredErrorObjective):
            return np.array([self._find_gradient_root(dataset, context.communicator)])
        return self._base_objective.compute_intercept(dataset, context)

    def compute_initial_gradients(self, labels: Array, context: ExecutionContext) -> Array | None:
        if not isinstance(self._base_objective, CenteredObjective):
            return None
        margins = np.full((len(labels), 1), self.label_center)
        return self._call_function(margins, context.communicator)[:, 0, 0]

    def precompute_gradients(
        self,
        margins: Array,
        gradients: Array,
        query_groups: QueryGroups | None,
        context: ExecutionContext,
    ) -> None:
        uncentered_margins = to_host(margins).T.astype(np.float64) + self.label_center
        pairs = self._call_function(uncentered_margins, context.communicator)
        if not all(context.communicator.allgather(np.isfinite(pairs).all())):
            raise InputError(
                "the objective function returned a gradient or Hessian that is not finite"
            )
        gradients[...] = context.device.to_device(pairs.transpose(1, 0, 2))

    def _call_function(self, margins: np.ndarray, communicator: Communicator) -> np.ndarray:
        """Collective. Return the gradient pairs of `margins` as (rows, outputs, 2)."""
        margins = self._base_objective.add_offsets(margins, self._offsets)
        with communicator.allgather_errors():
            return call_gradient_function(self._function, self._labels, margins)

    def _find_gradient_root(self, dataset: Dataset, communicator: Communicator) -> float:
        """Collective. Return a constant margin at which the mean gradient is 0, or else 0."""
        from scipy.optimize import brentq

        weights = None if dataset.weights is None else to_host(dataset.weights)

        def compute_mean_gradient(margin: float) -> float:
            pairs = self._call_function(np.full((len(self._labels), 1), margin), communicator)
            return compute_exact_mean(pairs[:, 0, 0], weights, communicator)

        max_label = max(communicator.allgather(float(abs(self._labels).max(initial=0))))
        tolerance = min(_MAX_ROOT_TOLERANCE, _RELATIVE_ROOT_TOLERANCE * (max_label or 1))
        gradient_at_zero = compute_mean_gradient(0.0)
        inner_bound = 0.0
        with np.errstate(all="ignore"):
            direction = -np.sign(gradient_at_zero)
            for outer_bound in direction * 2.0 ** np.arange(_MAX_BRACKET_DOUBLINGS):
                product = compute_mean_gradient(outer_bound) * gradient_at_zero
                if np.isnan(product):
                    break
                if product <= 0:
                    return brentq(
                        compute_mean_gradient,
                        inner_bound,
                        outer_bound,
                        xtol=tolerance,
                        maxiter=_MAX_ROOT_ITERATIONS,
                        disp=False,
                    )
                inner_bound = outer_bound
        return 0.0
