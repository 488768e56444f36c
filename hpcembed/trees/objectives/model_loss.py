"""The training loss of a whole model, which has one term for each component of its objective."""

from collections.abc import Sequence
from dataclasses import replace

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.gradients import TrainingLoss
from hpcembed.trees.objectives.scaling import scale_weights
from hpcembed.trees.options import GradientFunction


class ModelLoss:
    """The losses of an objective's components, each with its own labels and scale."""

    def __init__(
        self,
        objective: Objective,
        custom_function: GradientFunction | None,
        dataset: Dataset,
        context: ExecutionContext,
    ) -> None:
        """Collective. `context` spans the ranks among which the rows are partitioned."""
        self.components: list[TrainingLoss] = []
        for index, component in enumerate(objective.components):
            subset = dataset.select_target(index)
            # The weights of a single target have been scaled already, because binning uses them.
            if objective.target_names and not custom_function:
                with objective.name_target_in_errors(index):
                    weights = scale_weights(component, subset, context.communicator)
                subset = replace(subset, weights=weights)
            self.components.append(TrainingLoss(component, custom_function, subset, context))
        self.outputs_per_component = objective.components[0].output_count
        self.is_minimized = self.components[0].is_minimized
        self.mean_weight = min(loss.mean_weight for loss in self.components)
        self.local_sums = [loss.local_sum for loss in self.components]

    def update_gradients(self, margins: Array) -> None:
        """Collective. Update the buffers for `margins`, which are (outputs, rows)."""
        step = self.outputs_per_component
        for index, loss in enumerate(self.components):
            loss.update_gradients(margins[index * step : (index + 1) * step])

    def compute_means(self, local_sums: Sequence[Array]) -> list[float]:
        """Collective. Return each component's loss, given `self.local_sums` or copies of them."""
        pairs = zip(self.components, local_sums, strict=True)
        return [loss.compute_mean(local_sum) for loss, local_sum in pairs]
