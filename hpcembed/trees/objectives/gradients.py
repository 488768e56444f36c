"""The training loss, and its gradients with respect to the margins."""

from dataclasses import replace

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.kernels import GradientInputs, load_gradient_kernels
from hpcembed.trees.objectives.base import PRECOMPUTED_KERNEL, Objective
from hpcembed.trees.objectives.custom import CustomObjective
from hpcembed.trees.objectives.scaling import check_weight_sum, compute_gradient_scale
from hpcembed.trees.options import GradientFunction
from hpcembed.trees.reductions import compute_exact_sum
from hpcembed.trees.structs import EXPONENT_COUNT

_MAX_INTEGER_WEIGHT = 16  # takes 4 bits from the precision of the quantized gradients


class TrainingLoss:
    """Evaluates an objective on the training rows, into device buffers that every round reuses."""

    def __init__(
        self,
        objective: Objective,
        custom_function: GradientFunction | None,
        dataset: Dataset,
        context: ExecutionContext,
    ) -> None:
        """Collective. `context` spans the ranks among which the rows are partitioned."""
        if custom_function:
            objective = CustomObjective(custom_function, objective, dataset)
        self._objective = objective
        self._query_groups = dataset.query_groups
        self._context = context
        self._kernels = load_gradient_kernels(context.device)
        self._precomputed_mean: float | None = None

        device, communicator = context.device, context.communicator
        row_count, output_count = len(dataset.labels), objective.output_count
        total_row_count = communicator.allreduce_count(row_count)
        if dataset.weights is None:
            self._weight_sum = float(total_row_count)
        else:
            self._weight_sum = compute_exact_sum(dataset.weights, communicator)
            check_weight_sum(self._weight_sum)
        self.mean_weight = self._weight_sum / total_row_count
        inputs = _make_gradient_inputs(objective, dataset, context)
        initial_gradients = objective.compute_initial_gradients(inputs.labels, context)
        gradient_scale = compute_gradient_scale(
            initial_gradients, self._weight_sum, total_row_count, communicator
        )
        self.inputs = replace(inputs, gradient_scale=gradient_scale)
        self.gradients = device.zeros((output_count, row_count, 2), np.float32)
        self.exponent_counts = device.zeros((output_count, 2, EXPONENT_COUNT), np.int64)
        self.local_sum = device.zeros((1,), np.float64)  # the weighted loss of this rank's rows

    @property
    def is_minimized(self) -> bool:
        """Whether the gradients are those of the reported loss, so that training must lower it."""
        return not self.inputs.is_precomputed

    def update_gradients(self, margins: Array) -> None:
        """Collective. Update the buffers for `margins`, which are (outputs, rows)."""
        if self.inputs.is_precomputed:
            self._precomputed_mean = self._objective.precompute_gradients(
                margins, self.gradients, self._query_groups, self._context
            )
        self.exponent_counts.fill(0)
        self.local_sum.fill(0)
        self._kernels.compute_gradients(
            self.inputs, margins, self.gradients, self.exponent_counts, self.local_sum
        )
        self._context.collectives.allreduce_sum(self.exponent_counts)

    def compute_mean(self, local_sum: Array) -> float:
        """Collective. Return the mean loss of all rows, given `self.local_sum` or a copy of it."""
        if self._precomputed_mean is not None:
            return self._precomputed_mean
        loss_sum = self._context.communicator.allreduce_sum(np.array([local_sum.item()]))[0]
        return loss_sum / self._weight_sum * self._objective.loss_scale


def _make_gradient_inputs(
    objective: Objective, dataset: Dataset, context: ExecutionContext
) -> GradientInputs:
    """Collective. Convert the labels, weights and parameters to the form that kernels take."""
    labels = (dataset.labels - objective.label_center).astype(np.float32)
    weights = dataset.weights
    parameters = np.array(objective.compute_kernel_parameters(labels, weights, context), np.float64)
    float_weights = integer_weights = None
    if weights is not None:
        are_small_integers = bool(((weights % 1 == 0) & (weights <= _MAX_INTEGER_WEIGHT)).all())
        if all(context.communicator.allgather(are_small_integers)):
            integer_weights = weights.astype(np.float32)
        else:
            float_weights = weights.astype(np.float32)
    return GradientInputs(
        loss_kernel=objective.loss_kernel,
        labels=labels,
        float_weights=float_weights,
        integer_weights=integer_weights,
        parameters=context.device.to_device(parameters) if len(parameters) else None,
        leaf_quantile=objective.leaf_quantile,
        huber_delta=objective.huber_delta,
        is_precomputed=objective.loss_kernel == PRECOMPUTED_KERNEL,
    )
