"""Construction of the splitters that the options `method` and `parallel` select."""

from typing import Any

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.binning import bin_columns, repartition_by_column
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.data.feature_map import FeatureMap
from hpcembed.trees.data.sorting import sort_columns
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.splitters.base import Splitter, SplitterSet
from hpcembed.trees.splitters.exact import ExactSplitter
from hpcembed.trees.splitters.histogram import HistogramSplitter
from hpcembed.trees.splitters.voting import VotingSplitter
from hpcembed.trees.structs import MAX_BINS


def resolve_parallel_mode(options: TreeOptions) -> str:
    """Return "data", "feature" or "voting"."""
    if options.method == "exact" and options.parallel in ("data", "voting"):
        raise InputError(
            "method='exact' requires complete columns on each rank, so it does not support "
            f"parallel={options.parallel!r}; use parallel='feature'"
        )
    default = "feature" if options.method == "exact" else "data"
    return default if options.parallel == "auto" else options.parallel


def make_splitters_for_dataset(
    dataset: Dataset, schema: Schema, options: TreeOptions, context: ExecutionContext
) -> SplitterSet:
    """Collective. Map the features of `dataset` to columns, and return their splitters."""
    features, derived_features = dataset.features, dataset.derived_features
    feature_map = FeatureMap.from_features(
        features, schema, context, options.method, options.monotone, derived_features
    )
    return make_splitters(features, feature_map, options, context, dataset.weights)


def make_splitters(
    features: Any,
    feature_map: FeatureMap,
    options: TreeOptions,
    context: ExecutionContext,
    weights: Array | None = None,
) -> SplitterSet:
    """Collective. Bin or sort the columns, distribute them, and return this rank's splitters."""
    mode = "data" if context.communicator.is_single_rank else resolve_parallel_mode(options)
    is_feature_parallel = mode == "feature"
    row_context = context.to_single_rank() if is_feature_parallel else context
    has_sorted_columns = feature_map.binned_count < len(feature_map)
    splitters: list[Splitter] = []
    cuts = np.empty((0, MAX_BINS), np.float32)
    complete_matrix = None
    if feature_map.binned_count:
        binned, cuts = bin_columns(
            features, feature_map, options.max_bins, options.seed, context, weights
        )
        if is_feature_parallel:
            binned = repartition_by_column(binned, context)
        elif not has_sorted_columns:
            complete_matrix = binned
        if mode == "voting":
            splitters.append(VotingSplitter(binned, options.top_k, options.counts_rows, context))
        elif len(binned.by_column):
            splitters.append(HistogramSplitter(binned, options.counts_rows, row_context))
    if has_sorted_columns:
        sorted_columns = sort_columns(features, feature_map, context)
        if len(sorted_columns.segments):
            splitters.append(ExactSplitter(sorted_columns, context.device))
    return SplitterSet(
        splitters=splitters,
        feature_map=feature_map,
        cuts=cuts,
        complete_matrix=complete_matrix,
        is_feature_parallel=is_feature_parallel,
        row_context=row_context,
    )
