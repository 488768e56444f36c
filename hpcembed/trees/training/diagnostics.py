"""Checks that a finished run has learned from its table."""

from collections.abc import Collection, Sequence
from statistics import fmean

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.errors import DivergedError, InputError
from hpcembed.trees.model.ensemble import TreeEnsemble
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.regression import CenteredObjective
from hpcembed.trees.options import EffectiveOptions, TreeOptions

# A run has diverged if its final loss exceeds this multiple of the baseline loss.
_DIVERGENCE_FACTOR = 1.1
_SUBSAMPLED_DIVERGENCE_FACTOR = 3  # a tree that is fitted to few rows adds noise to the others
_LOG_LOSS_TOLERANCE = 1e-12  # the rounding error of a loss with logarithms, near 0
_MAX_REGULARIZED_ROWS = 64  # the number of rows whose weight `l2` or `min_child_weight` may equal
_SPLIT_CONSTRAINTS = ("gamma", "l1", "monotone", "min_child_weight", "min_child_samples", "l2")


def check_divergence(
    final_losses: Sequence[float],
    baseline_losses: Sequence[float],
    objective: Objective,
    options: TreeOptions,
) -> None:
    """Raise DivergedError if a loss is far above its baseline.

    `baseline_losses` has an entry for each component. `final_losses` has too, or only their mean.
    """
    factor = (
        _DIVERGENCE_FACTOR if options.effective.subsample == 1 else _SUBSAMPLED_DIVERGENCE_FACTOR
    )
    tolerance = 0 if isinstance(objective.components[0], CenteredObjective) else _LOG_LOSS_TOLERANCE
    if objective.target_names and len(final_losses) > 1:  # a mean would hide one in a small unit
        subjects = [f"the loss of target {name!r}" for name in objective.target_names]
    else:
        subjects = ["the loss"]
        final_losses, baseline_losses = [fmean(final_losses)], [fmean(baseline_losses)]
    for subject, final, baseline in zip(subjects, final_losses, baseline_losses, strict=True):
        if final > factor * abs(baseline) + tolerance:
            raise DivergedError(f"{subject} rose from {baseline:.3g} to {final:.3g}")


def report_underfitting(
    trees: TreeEnsemble,
    mean_weight: float,
    options: TreeOptions,
    automatic_names: Collection[str],
    context: ExecutionContext,
) -> None:
    """Name the cause if the new `trees` have no split, or if the weights are too small."""
    has_no_split = 0 < len(trees) == len(trees.nodes["left"])
    l2, min_child_weight = options.effective.l2, options.effective.min_child_weight
    if _MAX_REGULARIZED_ROWS * mean_weight < min(1, max(l2, min_child_weight)):
        advice = (
            f"the sample weights have a mean of {mean_weight:.3g}, which is small compared with "
            f"min_child_weight={min_child_weight} and l2={l2}; divide the weights by their mean"
        )
        if has_no_split:
            raise InputError(f"no tree has a split: {advice}")
        context.log_warning(f"the model may underfit: {advice}")
    elif has_no_split:
        cause = _describe_no_split_cause(trees, options, automatic_names)
        context.log_warning(f"no tree has a split: {cause}")


def _describe_no_split_cause(
    trees: TreeEnsemble, options: TreeOptions, automatic_names: Collection[str]
) -> str:
    hessian_sum = trees.nodes["cover"].max()
    if hessian_sum < 2 * options.effective.min_child_weight:
        return (
            f"the Hessians sum to {hessian_sum:.3g}, which is less than twice "
            f"min_child_weight={options.effective.min_child_weight}; lower it or add rows"
        )
    values = vars(options) | options.effective._asdict()
    defaults = vars(TreeOptions()) | EffectiveOptions()._asdict()
    constraints = [
        f"{name}={values[name]}"
        for name in _SPLIT_CONSTRAINTS
        if values[name] != defaults[name] and name not in automatic_names
    ]
    if constraints:
        return f"no split lowers the loss with {' and '.join(constraints)}"
    return "no split lowers the loss; check that the target and the features are not constant"
