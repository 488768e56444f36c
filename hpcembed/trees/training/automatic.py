"""Automatic settings: the choice of the rounds, the learning rate, depth, sampling and penalties.

A model's fit depends on its total shrinkage, which is the rounds times the learning rate. A pilot
run finds the best total at a high rate, and the final run reaches it at a low one.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.options import validate_options
from hpcembed.storage.metadata import RunMetadata
from hpcembed.trees.data.duplicate_rows import find_distinct_rows
from hpcembed.trees.data.sparse_columns import SparseColumns
from hpcembed.trees.data.validation_split import count_units
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.regression import PoissonObjective
from hpcembed.trees.options import EffectiveOptions, TreeOptions
from hpcembed.trees.reductions import compute_exact_mean
from hpcembed.trees.training.pilot import Pilot, PilotResult
from hpcembed.trees.training.setup import BoostingSetup

type Settings = dict[str, Any]  # values of options, by name

AUTOMATIC_PARAM = "automatic"  # the entry of /params that lists the names of the chosen options
_WEIGHT_UNIT_PARAM = "weight_unit"
_OPTION_NAMES = (*EffectiveOptions._fields, "max_depth", "max_leaves", "pointwise_weight")


class _SizeClass(NamedTuple):
    """The initial settings of tables with at least `min_rows`. Fewer rows overfit sooner."""

    min_rows: int
    max_depth: int
    subsample: float
    sampled_columns_factor: float  # a level samples this multiple of the square root of the columns
    max_pilot_rounds: int


_MAX_TINY_ROWS = 100
_SIZE_CLASSES = (
    _SizeClass(10_000, 8, 0.9, 6.0, 120),
    _SizeClass(3_000, 6, 0.8, 2.5, 120),
    _SizeClass(_MAX_TINY_ROWS, 4, 0.8, 1.5, 120),
    _SizeClass(0, 3, 1.0, 1.5, 20),
)
_COLUMN_SAMPLE_RANGE = (0.15, 0.7)
_MAX_HISTOGRAM_NODE_COLUMNS = 1 << 19  # lowers the depth of wide tables to bound their histograms
_MIN_WIDE_DEPTH = 6
# A split on a rare feature separates few rows, so wide sparse tables need unbalanced trees.
_MIN_BEST_FIRST_COLUMNS = 2_000
_MAX_LEAVES = 32
_L2 = 2.0
_MIN_CHILD_WEIGHT = 0.001

_MIN_PILOT_ROWS = 20  # with fewer distinct rows, a held-out loss is noise
_TINY_SETTINGS = {"max_depth": 3, "subsample": 1.0, "column_sample_by_level": 0.5}
_TINY_SHRINKAGE = 5.0

_PILOT_RATE = 0.2
_MAX_NOISY_SHRINKAGE = 10.0  # a table that overfits by then may prefer shallower trees
_MIN_RANKING_SHRINKAGE = 6.0  # NDCG is too noisy to show an earlier optimum
_POINTWISE_WEIGHT = 0.25
_MAX_POINTWISE_QUERIES = 1_000  # with more, the squared error gets a lower weight
_MAX_SEPARABLE_LOG_LOSS = 0.002
_LOW_RATE_FACTOR = 1.15  # a low rate overfits later than the pilot's
_UNCONVERGED_FACTOR = 1.5

_FINAL_RATE = 0.04
_MAX_RATE = 0.3
_ROUND_RANGE = (100, 600)
_MAX_TREES = 2_000  # limits the rounds of a model with many outputs
_EARLY_STOPPING_FACTOR = 3  # extra rounds, so that the user's validation set decides


def apply_automatic_settings(
    setup: BoostingSetup,
    checkpoint_params: Mapping[str, Any],
    options: TreeOptions,
    context: ExecutionContext,
    metadata: RunMetadata,
) -> TreeOptions:
    """Collective. Return the options to train with. Automatic values are logged and recorded.

    A run that resumes keeps the settings of its checkpoint, also if they were fixed.
    """
    if _WEIGHT_UNIT_PARAM in setup.model.params:  # `init` had automatic settings
        return _rescale_inherited_penalties(setup, options, context, metadata)
    is_checkpoint_fixed = checkpoint_params and AUTOMATIC_PARAM not in checkpoint_params
    if is_checkpoint_fixed or not options.has_automatic_settings:
        return options
    weight_unit = metadata.params[_WEIGHT_UNIT_PARAM] = _compute_weight_unit(setup, context)
    if checkpoint_params:
        settings = get_automatic_settings(checkpoint_params)
    else:
        with context.timings.measure_phase("tune"):
            settings = _choose_settings(setup, weight_unit, options, context)
    settings = _remove_given(settings, options)
    entries = (f"{name}={value:g}" for name, value in settings.items())
    context.log_info(f"automatic settings: {', '.join(entries)}")
    metadata.params |= settings | {AUTOMATIC_PARAM: ",".join(settings)}
    return validate_options(replace(options, **settings))


def get_automatic_settings(params: Mapping[str, Any]) -> Settings:
    """Return the values that a model's `params` record as chosen automatically."""
    names = params.get(AUTOMATIC_PARAM, "").split(",")
    return {name: params[name] for name in _OPTION_NAMES if name in names and name in params}


def _rescale_inherited_penalties(
    setup: BoostingSetup, options: TreeOptions, context: ExecutionContext, metadata: RunMetadata
) -> TreeOptions:
    """Collective. Convert the penalties that come from `init` to the unit of the new weights."""
    weight_unit = metadata.params[_WEIGHT_UNIT_PARAM] = _compute_weight_unit(setup, context)
    ratio = weight_unit / setup.model.params[_WEIGHT_UNIT_PARAM]
    names = {"l2", "min_child_weight"}.intersection(metadata.params.get("inherited", "").split(","))
    return replace(options, **{name: getattr(options, name) * ratio for name in names})


def _choose_settings(
    setup: BoostingSetup, weight_unit: float, options: TreeOptions, context: ExecutionContext
) -> Settings:
    """Collective. Return a value for each automatic option, also for those that are given."""
    objective = setup.model.objective
    row_count = context.communicator.allreduce_count(len(setup.dataset.labels))
    size_class = next(size for size in _SIZE_CLASSES if row_count >= size.min_rows)
    is_tiny = (
        row_count < _MAX_TINY_ROWS
        and find_distinct_rows(setup.dataset, context).labelled_row_count < _MIN_PILOT_ROWS
    )
    settings: Settings = {
        "learning_rate": _FINAL_RATE,
        "l2": _L2 * weight_unit,
        "min_child_weight": _MIN_CHILD_WEIGHT * weight_unit,
    }
    if objective.requires_query_groups:
        query_count = count_units(
            len(setup.dataset.labels), setup.dataset.group_ids, context.communicator
        )
        settings["pointwise_weight"] = _POINTWISE_WEIGHT * min(
            1, _MAX_POINTWISE_QUERIES / query_count
        )
    max_rounds = _clip_to_range(_MAX_TREES // objective.output_count, _ROUND_RANGE)

    if is_tiny:
        settings, shrinkage = settings | _TINY_SETTINGS, _TINY_SHRINKAGE
    else:
        context.log_info("choosing settings in pilot runs; to skip them, pass rounds")
        pilot = Pilot(setup.model, setup.dataset, setup.feature_budget, options, context)
        is_sparse = isinstance(setup.dataset.features, SparseColumns)
        settings |= _select_tree_shape(size_class, pilot.column_count, is_sparse)
        settings |= {"rounds": min(size_class.max_pilot_rounds, max_rounds // 2)}
        settings, shrinkage = _run_pilots(pilot, settings, objective, options)
        shrinkage *= _LOW_RATE_FACTOR / math.sqrt(pilot.row_fraction)  # more rows overfit later

    rounds = _clip_to_range(
        round(shrinkage / settings["learning_rate"]), (_ROUND_RANGE[0], max_rounds)
    )
    settings["learning_rate"] = min(shrinkage / rounds, _MAX_RATE)
    settings["rounds"] = rounds * (_EARLY_STOPPING_FACTOR if options.early_stopping else 1)
    # Rounding lets the log show the exact values.
    return {
        name: float(f"{value:.3g}") if isinstance(value := settings[name], float) else value
        for name in _OPTION_NAMES
        if name in settings
    }


def _compute_weight_unit(setup: BoostingSetup, context: ExecutionContext) -> float:
    """Collective. Return the weight of a typical row, which is the unit of the Hessians."""
    weights, communicator = setup.dataset.weights, context.communicator
    if weights is None:
        return 1.0
    mean_weight = compute_exact_mean(weights, None, communicator)
    # Large weights are exposures for Poisson, and repetitions of the rows in a tiny table.
    is_poisson = isinstance(setup.model.objective.components[0], PoissonObjective)
    is_tiny = communicator.allreduce_count(len(weights)) < _MAX_TINY_ROWS
    return min(mean_weight, 1.0) if is_poisson or is_tiny else mean_weight


def _select_tree_shape(size_class: _SizeClass, column_count: int, is_sparse: bool) -> Settings:
    """Return the tree size and the sampling fractions that suit the shape of the table."""
    max_depth = (_MAX_HISTOGRAM_NODE_COLUMNS // column_count).bit_length() - 1
    tree_size = {"max_depth": min(size_class.max_depth, max(max_depth, _MIN_WIDE_DEPTH))}
    if is_sparse and column_count >= _MIN_BEST_FIRST_COLUMNS:
        tree_size = {"max_leaves": min(2**size_class.max_depth, _MAX_LEAVES)}
    column_sample = size_class.sampled_columns_factor / math.sqrt(column_count)
    return {
        **tree_size,
        "subsample": size_class.subsample,
        "column_sample_by_level": _clip_to_range(column_sample, _COLUMN_SAMPLE_RANGE),
    }


def _run_pilots(
    pilot: Pilot, settings: Settings, objective: Objective, options: TreeOptions
) -> tuple[Settings, float]:
    """Collective. Return the settings that suit the table's noise, and their total shrinkage."""

    def find_best_round(candidate: Settings) -> PilotResult:
        values = _remove_given(candidate | {"learning_rate": _PILOT_RATE}, options)
        return pilot.find_best_round(replace(options, **values))

    result = find_best_round(settings)
    if objective.requires_query_groups:
        min_round_count = round(_MIN_RANKING_SHRINKAGE / _PILOT_RATE)
        result = result._replace(round_count=max(result.round_count, min_round_count))
    elif result.round_count < min(_MAX_NOISY_SHRINKAGE / _PILOT_RATE, settings["rounds"]):
        size_name = "max_depth" if "max_depth" in settings else "max_leaves"
        shallow_settings = settings | {
            size_name: round(0.65 * settings[size_name]),
            "l2": 2 * settings["l2"],
        }
        shallow_result = find_best_round(shallow_settings)
        if shallow_result.loss < result.loss:
            settings, result = shallow_settings, shallow_result
    shrinkage = result.round_count * _PILOT_RATE
    if result.round_count == settings["rounds"]:  # the loss was still falling
        shrinkage *= _UNCONVERGED_FACTOR
        if objective.is_classification and result.loss < _MAX_SEPARABLE_LOG_LOSS:
            # Separable classes do not overfit, so regularisation would only slow the fit.
            settings = settings | {"l2": settings["l2"] / 20, "learning_rate": _MAX_RATE}
    return settings, shrinkage


def _remove_given(settings: Settings, options: TreeOptions) -> Settings:
    """Return the entries of `settings` for which `options` has no value."""
    given_names = {name for name in settings if getattr(options, name) is not None}
    if options.max_depth or options.max_leaves:
        given_names |= {"max_depth", "max_leaves"}
    return {name: value for name, value in settings.items() if name not in given_names}


def _clip_to_range[Number: (int, float)](value: Number, bounds: tuple[Number, Number]) -> Number:
    return min(max(value, bounds[0]), bounds[1])
