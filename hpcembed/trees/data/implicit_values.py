"""Inference of what a zero or an absent entry means, from the features that a model trains on."""

from dataclasses import replace
from typing import Any

import numpy as np

from hpcembed.readers.precision.zeros import swap_zeros
from hpcembed.readers.tables.implicit_values import contains_nan
from hpcembed.readers.tables.schema import ImplicitExceptions, Schema
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.trees.data.sparse_columns import SparseColumns, allgather_features

_MIN_REDUCTION_OUTPUTS = 1 << 14


def infer_implicit_values(subsets: list[Any], schema: Schema, context: ExecutionContext) -> Schema:
    """Collective. Return the schema of a new model, given `Dataset.features` of all its rows."""
    communicator = context.communicator
    subsets = [_restore_zeros(subset, schema) for subset in subsets]
    if isinstance(subsets[0], SparseColumns):
        exceptions = _find_sparse_exceptions(subsets, communicator)
        if exceptions and not _has_absent_entries(subsets, communicator):
            return replace(schema, implicit_values="missing")
        return replace(schema, implicit_values="both", implicit_exceptions=exceptions)
    if not any(contains_nan(features, communicator) for features in subsets):
        return replace(schema, implicit_values="zero")
    if schema.has_only_numeric_columns:
        has_zero, has_nan = _find_zeros_and_nans(subsets, communicator)
        if has_zero.any():
            exceptions = _make_dense_exceptions(has_nan, has_zero)
            return replace(schema, implicit_values="zero", implicit_exceptions=exceptions)
    return replace(schema, implicit_values="missing")


def extend_implicit_values(subsets: list[Any], schema: Schema, context: ExecutionContext) -> Schema:
    """Collective. Return `schema`, which is that of `init`, for a model that adds `subsets`."""
    communicator = context.communicator
    if not schema.has_only_numeric_columns:
        return schema
    if schema.implicit_values == "missing":
        inferred = infer_implicit_values(subsets, schema, context)
        return inferred if inferred.implicit_exceptions else schema
    subsets = [_restore_zeros(subset, schema) for subset in subsets]
    if isinstance(subsets[0], SparseColumns):
        added = _find_sparse_exceptions(subsets, communicator)
    else:
        has_zero, has_nan = _find_zeros_and_nans(subsets, communicator)
        masks = (has_nan, has_zero) if schema.implicit_values == "zero" else (has_zero, has_nan)
        added = _make_dense_exceptions(*masks)
    parts = [exceptions for exceptions in (schema.implicit_exceptions, added) if exceptions]
    if not parts:
        return schema
    # A feature that is an exception in only one of the two tables has had both meanings.
    features, table_counts = np.unique_counts(np.concatenate([part.features for part in parts]))
    ambiguous = [features[table_counts == 1], *(part.ambiguous_features for part in parts)]
    has_stored_nan = any(part.has_stored_nan for part in parts)
    exceptions = ImplicitExceptions(features, np.unique(np.concatenate(ambiguous)), has_stored_nan)
    return replace(schema, implicit_exceptions=exceptions)


def _restore_zeros(features: Any, schema: Schema) -> Any:
    """Return features that are zero where the input table is, even if they have an origin."""
    if not isinstance(features, SparseColumns):
        return swap_zeros(features, schema.number_encodings)
    encodings_by_column = {
        int(features.feature_indices.searchsorted(feature)): encoding
        for feature, encoding in schema.number_encodings.items()
        if feature in features.feature_indices
    }
    return replace(features, matrix=swap_zeros(features.matrix, encodings_by_column))


def _find_sparse_exceptions(
    subsets: list[SparseColumns], communicator: Communicator
) -> ImplicitExceptions | None:
    """Collective. Return the features that have stored zeros, or None if there are none."""
    local_features = [
        subset.feature_indices[
            subset.matrix.indptr.searchsorted(np.flatnonzero(subset.matrix.data == 0), "right") - 1
        ]
        for subset in subsets
    ]
    features = allgather_features(np.concatenate(local_features), subsets[0].shape[1], communicator)
    if not len(features):
        return None
    absent_counts = np.zeros(len(features), np.int64)
    for subset in subsets:
        absent_counts += subset.shape[0] - np.diff(subset.select_features(features).indptr)
    is_ambiguous = communicator.allreduce_sum(absent_counts) > 0
    has_stored_nan = any(contains_nan(subset.matrix.data, communicator) for subset in subsets)
    return ImplicitExceptions(features, features[is_ambiguous], has_stored_nan)


def _has_absent_entries(subsets: list[SparseColumns], communicator: Communicator) -> bool:
    """Collective. Return whether a feature is stored in some rows but not in all."""
    local_features = np.concatenate([subset.feature_indices for subset in subsets])
    feature_count = len(allgather_features(local_features, subsets[0].shape[1], communicator))
    absent_count = sum(subset.shape[0] * feature_count - subset.matrix.nnz for subset in subsets)
    return communicator.allreduce_count(absent_count) > 0


def _make_dense_exceptions(
    is_exception: np.ndarray, has_default_meaning: np.ndarray
) -> ImplicitExceptions | None:
    features = np.flatnonzero(is_exception)
    if not len(features):
        return None
    return ImplicitExceptions(features, features[has_default_meaning[features]], False)


def _find_zeros_and_nans(subsets: list[Array], communicator: Communicator) -> np.ndarray:
    """Collective. Return two masks, of the features that have a zero and that have a NaN."""
    feature_count = subsets[0].shape[1]
    # Reducing a tall array to a few outputs is slow on either device, so rows are concatenated.
    rows_per_block = -(-_MIN_REDUCTION_OUTPUTS // feature_count)
    counts = np.zeros((2, feature_count), np.int64)
    for features in subsets:
        stop = len(features) - len(features) % rows_per_block
        for blocks in features[:stop].reshape(-1, rows_per_block * feature_count), features[stop:]:
            if len(blocks):
                masks = [~to_host(blocks.all(axis=0)), np.isnan(to_host(blocks.min(axis=0)))]
                counts += np.reshape(masks, (2, -1, feature_count)).any(axis=1)
    return communicator.allreduce_sum(counts) > 0
