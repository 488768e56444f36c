"""The mapping from the features of a table to the columns that kernels search for splits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.readers.tables.table import to_dense
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, Device, get_array_module, to_host
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.sparse_columns import SparseColumns, allgather_features
from hpcembed.trees.model.category_encoders import compute_keys
from hpcembed.trees.option_values import parse_named_numbers
from hpcembed.trees.structs import CATEGORICAL, MAX_BINS

MAX_FEW_CATEGORIES = 10  # each of so few gets a bin, and the column needs no statistics
MAX_ONE_HOT_CATEGORIES = MAX_BINS - 1
# In any other column, a category needs this fraction of the rows for a bin, within these bounds.
_MIN_ONE_HOT_FRACTION = 1 / 128
_MIN_ONE_HOT_ROWS_BOUNDS = (10, 500)


@dataclass
class FeatureMap:
    """The source of each column. Binned columns come first, followed by sorted columns.

    The codes of a categorical column from `category_counts` on count as missing. A categorical
    feature without a frequent category has no column, nor has a sparse feature that no rank stores.
    """

    feature_indices: np.ndarray  # those from `feature_count` on are derived from categories
    source_features: np.ndarray  # (columns, 2): the table's feature twice, or those of a pair
    category_counts: np.ndarray  # 0 for a numerical column
    column_types: np.ndarray  # CATEGORICAL or a monotone constraint
    binned_count: int
    feature_count: int  # of the table
    has_categorical_features: bool
    has_rare_categories: bool  # whether a column has codes without a bin

    @classmethod
    def from_features(
        cls,
        features: Any,
        schema: Schema,
        context: ExecutionContext,
        method: str = "hist",
        monotone: Any = None,
        derived_features: Mapping[int, tuple[int, ...]] | None = None,
    ) -> "FeatureMap":
        """Collective. Return the columns for the local rows in `features`.

        `derived_features` has the sources of each derived feature that gets a column.
        """
        derived_features = derived_features or {}
        code_counts = {
            feature: _count_one_hot_codes(features[:, feature], len(labels), context)
            for feature, labels in sorted(schema.categories.items())
        }
        used_features = _list_used_features(features, context)
        if code_counts:
            is_used = used_features < schema.feature_count
            is_used[list(code_counts)] = list(code_counts.values())
            is_used[list(derived_features)] = True
            used_features = used_features[is_used] if is_used.any() else used_features[:1]
        feature_types = _parse_monotone_constraints(monotone, schema, used_features)
        category_counts = np.zeros(len(used_features), np.int64)
        for index in np.flatnonzero(np.isin(used_features, list(code_counts))):
            category_counts[index] = code_counts[used_features[index]]
            feature_types[index] = CATEGORICAL
        source_features = np.stack([used_features, used_features], axis=1)
        for feature, sources in derived_features.items():
            source_features[used_features.searchsorted(feature)] = sources

        is_sorted = (feature_types != CATEGORICAL) & (method == "exact")
        order = np.argsort(is_sorted, kind="stable")
        return cls(
            feature_indices=used_features[order],
            source_features=source_features[order],
            category_counts=category_counts[order],
            column_types=feature_types[order],
            binned_count=int((~is_sorted).sum()),
            feature_count=schema.feature_count,
            has_categorical_features=bool(code_counts),
            has_rare_categories=any(
                count < len(schema.categories[feature]) for feature, count in code_counts.items()
            ),
        )

    def __len__(self) -> int:
        return len(self.feature_indices)

    def is_identity(self, features: Any) -> bool:
        """Return whether `features` already is the dense matrix of all columns."""
        return (
            not isinstance(features, SparseColumns)
            and np.array_equal(self.feature_indices, np.arange(features.shape[1]))
            and not self.has_rare_categories
        )

    def extract_columns(
        self, features: Any, columns: slice, device: Device, rows: slice = slice(None)
    ) -> Array:
        """Return the values of `columns` in `rows` as a dense matrix on `device`."""
        if columns == slice(0, len(self)) and self.is_identity(features):
            return device.to_device(features[rows])
        if isinstance(features, SparseColumns):
            sparse_values = features.select_features(self.feature_indices[columns])
            return device.to_device(to_dense(sparse_values[rows]))
        feature_indices = get_array_module(features).asarray(self.feature_indices[columns])
        values = device.to_device(features[rows].take(feature_indices, axis=1))
        for column in np.flatnonzero(self.column_types[columns] == CATEGORICAL):
            codes = values[:, column]
            is_in_range = codes < int(self.category_counts[columns][column])
            values[:, column] = np.where(is_in_range, codes, np.float32("nan"))
        return values


def partition_by_cost(cost_offsets: np.ndarray, rank_count: int) -> list[int]:
    """Return the `rank_count + 1` boundaries of contiguous ranges of items with similar costs.

    `cost_offsets` is the prefix sum of the items' costs, starting with 0.
    """
    start_costs = np.arange(rank_count) * (cost_offsets[-1] / rank_count)
    return [*np.searchsorted(cost_offsets, start_costs).tolist(), len(cost_offsets) - 1]


def find_frequent_categories(row_counts: np.ndarray) -> np.ndarray:
    """Return a mask of the categories that have enough rows to be split from the rest."""
    min_row_count = np.clip(_MIN_ONE_HOT_FRACTION * row_counts.sum(), *_MIN_ONE_HOT_ROWS_BOUNDS)
    return row_counts >= min_row_count


def _list_used_features(features: Any, context: ExecutionContext) -> np.ndarray:
    """Collective. Return the indices of the features that get a column: at least one."""
    if not isinstance(features, SparseColumns):
        return np.arange(features.shape[1])
    indices = allgather_features(features.feature_indices, features.shape[1], context.communicator)
    return indices if len(indices) else np.arange(1)


def _count_one_hot_codes(codes: Array, category_count: int, context: ExecutionContext) -> int:
    """Collective. Return how many of a feature's lowest codes, the most frequent, get a bin."""
    if category_count <= MAX_FEW_CATEGORIES:
        return category_count
    keys = compute_keys([context.device.to_device(codes)])
    row_counts = context.device.scatter_add(keys, category_count + 1)
    context.collectives.allreduce_sum(row_counts)
    is_frequent = find_frequent_categories(to_host(row_counts))[1 : 1 + MAX_ONE_HOT_CATEGORIES]
    return int(np.flatnonzero(is_frequent).max(initial=-1)) + 1


def _parse_monotone_constraints(monotone: Any, schema: Schema, features: np.ndarray) -> np.ndarray:
    """Return the constraint of each of the sorted `features`: 1, -1, or 0 for none."""
    requested = {} if monotone is None else parse_named_numbers("monotone", monotone)
    if isinstance(requested, list):
        if len(requested) != schema.feature_count:
            raise InputError(
                f"monotone has {len(requested)} entries, but the table has "
                f"{schema.feature_count} features"
            )
        by_index = dict(enumerate(requested))
    else:
        by_index = {
            schema.get_feature_index(name, "monotone"): constraint
            for name, constraint in requested.items()
        }
    constraints = np.zeros(len(features), np.int8)
    for feature, constraint in by_index.items():
        if constraint not in (-1, 0, 1):
            raise InputError(f"monotone values must be 1, -1 or 0, not {constraint}")
        if constraint and feature in schema.categories:
            raise InputError(
                f"monotone constrains {schema.get_feature_name(feature)!r}, but a categorical "
                "feature cannot be monotone"
            )
        start, stop = features.searchsorted([feature, feature + 1])  # empty if it has no column
        constraints[start:stop] = constraint
    return constraints
