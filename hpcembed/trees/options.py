"""The options of boosted trees.

`hpcembed --help` imports this module, so it must not import NumPy at module level.
"""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from hpcembed.readers.options import TableOptions
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import FilePath, TrainingOptions, declare_option
from hpcembed.trees.metrics.option import (
    MetricFunction,
    parse_metric_option,
    serialize_metric_option,
)
from hpcembed.trees.objectives.quantiles import format_quantiles
from hpcembed.trees.objectives.registry import OBJECTIVE_CLASSES
from hpcembed.trees.objectives.tweedie import DEFAULT_TWEEDIE_POWER
from hpcembed.trees.option_values import (
    format_interaction_groups,
    format_named_numbers,
    parse_embedding_sources,
    serialize_embedding_sources,
)

# A custom objective. It maps NumPy arrays of labels and margins to gradients and Hessians.
type GradientFunction = Callable[[Any, Any], tuple[Any, Any]]

DEFAULT_MAX_DEPTH = 6
CUSTOM_OBJECTIVE_NAME = "custom"


class EffectiveOptions(NamedTuple):
    """The options that automatic settings choose, with XGBoost's defaults for fixed settings."""

    rounds: int = 100
    learning_rate: float = 0.3
    l2: float = 1.0
    min_child_weight: float = 1.0
    subsample: float = 1.0
    column_sample_by_level: float = 1.0


class FittedEstimator(Protocol):
    """A fitted BoostedTreesClassifier or BoostedTreesRegressor."""

    def fit(self, X: Any, y: Any) -> Any: ...


def _serialize_init(init: Any) -> str | None:
    if isinstance(init, str | os.PathLike):
        return None
    if not isinstance(init, TreeOptions):
        raise InputError(
            "init must be a path, a BoostedTreesClassifier or a BoostedTreesRegressor, not "
            f"{type(init).__name__}"
        )
    return "<a fitted estimator>"


def _describe_automatic_default(name: str) -> str:
    return f" By default automatic, or {getattr(EffectiveOptions(), name):g} on fixed settings."


def _describe_objectives() -> str:
    return ", ".join(f"{name} ({cls.description})" for name, cls in OBJECTIVE_CLASSES.items())


def _describe_default_max_steps() -> str:
    return ", ".join(
        f"{cls.default_max_step:g} for {name}"
        for name, cls in OBJECTIVE_CLASSES.items()
        if math.isfinite(cls.default_max_step)
    )


def _list_default_metrics() -> str:
    return ", ".join(dict.fromkeys(cls.default_metric for cls in OBJECTIVE_CLASSES.values()))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeOptions(TableOptions, TrainingOptions):
    """The options of `hpcembed boost`, which are also the keywords of the tree estimators."""

    objective: str | GradientFunction = declare_option(
        "auto",
        f"Loss function, which determines what is predicted: {_describe_objectives()}. auto infers "
        "it from the target. In Python, a function of (y, margins) that returns (gradients, "
        "hessians) is also accepted.",
        flag_type=Literal["auto", *OBJECTIVE_CLASSES],
        serialize=lambda objective: CUSTOM_OBJECTIVE_NAME if callable(objective) else None,
    )
    quantile: float | str | Sequence[float] = declare_option(
        0.5,
        "Quantile to predict, between 0 and 1, or several in ascending order, as in 0.1,0.5,0.9. A "
        "value other than 0.5 selects the quantile objective.",
        flag_type=str,
        parse=format_quantiles,
        serialize=lambda quantile: quantile,
        inherited=True,
        coupled_with=("objective",),
    )
    tweedie_power: float | None = declare_option(
        None,
        "Variance power of the tweedie objective, which it selects: from 1 (Poisson) to 2 (gamma), "
        f"exclusive. By default {DEFAULT_TWEEDIE_POWER}.",
        exclusive_minimum=1,
        exclusive_maximum=2,
        inherited=True,
        coupled_with=("objective",),
    )
    huber_delta: float | None = declare_option(
        None,
        "Error at which the huber objective, which it selects, turns from quadratic to linear. By "
        "default, twice the median absolute deviation of the target.",
        minimum=1e-32,
        maximum=1e38,
        inherited=True,
        coupled_with=("objective",),
    )
    pointwise_weight: float | None = declare_option(
        None,
        "Weight of the squared error of the relevance grades that is added to the ranking loss. By "
        "default automatic, or 0 on fixed settings.",
        minimum=0,
        inherited=True,
    )
    embed: str | Sequence[str] | Mapping[Any, Any] | None = declare_option(
        None,
        "COLUMN=VECTORS replaces each id in a column with its vector, or each text with the mean "
        "of its word vectors. COLUMN:source or COLUMN:target selects the side of a bipartite "
        "graph. Can be repeated.",
        flag_type=list[str] | None,
        parse=lambda embed: parse_embedding_sources(embed) or None,
        serialize=serialize_embedding_sources,
    )
    category_pairs: bool | None = declare_option(
        None,
        "Also derive target means and frequencies from pairs of categorical columns.",
        parse=lambda value: None if value is False else value,  # False is stored as the default is
        inherited=True,
    )
    rounds: int | None = declare_option(
        None,
        "Number of boosting rounds. Each adds one tree per output. Without this option and the "
        "learning rate, the settings are automatic: they are chosen from the data. With either, "
        "with init or with a custom objective, they are fixed."
        + _describe_automatic_default("rounds"),
        minimum=1,
    )
    max_depth: int | None = declare_option(
        None,
        f"Maximum tree depth. By default automatic, or {DEFAULT_MAX_DEPTH} on fixed settings, or "
        "unlimited if the number of leaves is limited.",
        minimum=1,
        maximum=30,
        inherited=True,
        coupled_with=("max_leaves",),
    )
    max_leaves: int | None = declare_option(
        None,
        "Grow each tree best-first, up to this number of leaves.",
        minimum=2,
        maximum=1 << 15,
        inherited=True,
        coupled_with=("max_depth",),
    )
    learning_rate: float | None = declare_option(
        None,
        "Shrinkage factor applied to the leaf weights of each tree."
        + _describe_automatic_default("learning_rate"),
        exclusive_minimum=0,
        inherited=True,
    )
    l1: float = declare_option(
        0.0, "L1 regularisation of the leaf weights (XGBoost's alpha).", minimum=0, inherited=True
    )
    l2: float | None = declare_option(
        None,
        "L2 regularisation of the leaf weights (XGBoost's lambda)."
        + _describe_automatic_default("l2"),
        minimum=0,
        inherited=True,
    )
    gamma: float = declare_option(0.0, "Minimum gain of a split.", minimum=0, inherited=True)
    min_child_weight: float | None = declare_option(
        None,
        "Minimum sum of Hessians in a child node."
        + _describe_automatic_default("min_child_weight"),
        minimum=0,
        inherited=True,
    )
    min_child_samples: int | None = declare_option(
        None,
        "Minimum number of rows in a leaf. Each row of the tree's sample with a positive weight "
        "counts once. By default 1.",
        minimum=1,
        inherited=True,
    )
    max_step: float | None = declare_option(
        None,
        "Maximum absolute leaf weight, before the learning rate is applied. By default "
        f"{_describe_default_max_steps()}, and otherwise unlimited.",
        exclusive_minimum=0,
        inherited=True,
    )
    monotone: str | Sequence[str | float] | Mapping[Any, float] | None = declare_option(
        None,
        "Monotonic constraints by feature, as in area=1,age=-1: predictions are non-decreasing for "
        "1 and non-increasing for -1.",
        flag_type=list[str] | None,
        parse=partial(format_named_numbers, "monotone"),
        inherited=True,
    )
    interaction_constraints: str | Sequence[str | Collection[str | int]] | None = declare_option(
        None,
        "Groups of columns, by name or index, as in area,rooms or as a list of lists. All splits "
        "on a path from the root use columns of one group. An unlisted column is a group by "
        "itself. Can be repeated.",
        flag_type=list[str] | None,
        parse=format_interaction_groups,
        inherited=True,
    )
    class_weight: str | Sequence[str] | Mapping[Any, float] | None = declare_option(
        None,
        "Weights by class, as in yes=10,no=1, or balanced to give all classes the same total "
        "weight.",
        flag_type=list[str] | None,
        parse=partial(format_named_numbers, "class_weight"),
        inherited=True,
    )
    subsample: float | None = declare_option(
        None,
        "Fraction of the rows sampled for each tree." + _describe_automatic_default("subsample"),
        exclusive_minimum=0,
        maximum=1,
        inherited=True,
    )
    column_sample_by_tree: float = declare_option(
        1.0,
        "Fraction of the features sampled for each tree.",
        exclusive_minimum=0,
        maximum=1,
        inherited=True,
    )
    column_sample_by_level: float | None = declare_option(
        None,
        "Fraction of a tree's features sampled for each level."
        + _describe_automatic_default("column_sample_by_level"),
        exclusive_minimum=0,
        maximum=1,
        inherited=True,
    )
    method: Literal["hist", "exact"] = declare_option(
        "hist",
        "Split finding algorithm. hist splits between histogram bins. exact splits between any two "
        "values, and keeps sparse input sparse.",
        inherited=True,
    )
    max_bins: int = declare_option(
        256,
        "Maximum number of bins per feature. 256 means 255 value bins and one for missing values.",
        minimum=2,
        maximum=256,
        inherited=True,
    )
    parallel: Literal["auto", "data", "feature", "voting"] = declare_option(
        "auto",
        "How ranks partition the training. auto selects data for hist and feature for exact.",
    )
    top_k: int = declare_option(
        20, "Number of features that each rank proposes per node in voting mode.", minimum=1
    )
    metric: str | MetricFunction | Sequence[str | MetricFunction] | None = declare_option(
        None,
        f"Comma-separated validation metrics: {_list_default_metrics()}, ndcg@K, auc, "
        "average_precision or accuracy. By default, the metric of the objective. In Python, "
        "functions of (y, predictions) and scikit-learn scorers are also accepted.",
        flag_type=list[str] | None,
        parse=parse_metric_option,
        serialize=serialize_metric_option,
    )
    valid_fraction: float = declare_option(
        0.0,
        "Fraction of the rows, or of the query groups, to hold out for validation.",
        minimum=0,
        exclusive_maximum=1,
    )
    early_stopping: int | None = declare_option(
        None,
        "Stop when the first metric on the last validation set has not improved for this number "
        "of rounds, and keep the trees up to the best round.",
        minimum=1,
    )
    init: FilePath | FittedEstimator | None = declare_option(
        None,
        "Existing model to add rounds to.",
        flag_type=Path | None,
        serialize=_serialize_init,
    )

    def get_input_files(self) -> list[Path]:
        """Return the existing files that options name, including those of `embed`."""
        sources = parse_embedding_sources(self.embed or {}).values()
        paths = (
            Path(source).expanduser() for source in sources if isinstance(source, str | os.PathLike)
        )
        return [*super().get_input_files(), *filter(Path.is_file, paths)]

    @property
    def has_automatic_settings(self) -> bool:
        """Whether the run chooses settings from the data.

        `init` has its settings, and a custom objective may depend on arrays of all training rows.
        """
        is_unset = self.rounds is None and self.learning_rate is None
        return is_unset and self.init is None and not callable(self.objective)

    @property
    def effective(self) -> EffectiveOptions:
        """The options that automatic settings choose. None becomes the fixed default."""
        values: dict[str, Any] = {name: getattr(self, name) for name in EffectiveOptions._fields}
        return EffectiveOptions(**{name: v for name, v in values.items() if v is not None})

    @property
    def counts_rows(self) -> bool:
        """Whether `min_child_samples` needs row counts. Every child has at least one row."""
        return (self.min_child_samples or 1) > 1

    @property
    def effective_max_depth(self) -> int:
        """The depth limit that follows from `max_depth` and `max_leaves`."""
        return self.max_depth or (self.max_leaves - 1 if self.max_leaves else DEFAULT_MAX_DEPTH)
