"""Conversion of arrays, sparse matrices and data frames to tables."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from hpcembed.readers.columns.inference import read_features
from hpcembed.readers.frames import (
    convert_column_to_arrow,
    get_frame_columns,
    is_data_frame,
    normalize_frame,
)
from hpcembed.readers.precision.exact import convert_array
from hpcembed.readers.precision.samples import get_edge_indices
from hpcembed.readers.precision.sparse import encode_sparse_features
from hpcembed.readers.tables.batches import (
    EncodedStrings,
    FeatureBatch,
    RawBatch,
    compute_batch_size,
    concatenate_batches,
)
from hpcembed.readers.tables.schema import Schema
from hpcembed.readers.tables.selection import ColumnSelection
from hpcembed.readers.tables.table import Table, is_sparse
from hpcembed.readers.tables.target_columns import make_target_key, stack_targets
from hpcembed.readers.tables.totals import (
    attach_numeric_target,
    record_summary_labels,
    reject_summary_rows,
)
from hpcembed.readers.values import cast_to_strings
from hpcembed.runtime.devices.base import Array, get_array_module, is_gpu_array, to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.threads import map_in_threads

_FRAME_SOURCE = "the table"  # identifies a data frame in error messages
_MAX_SPARSE_COLUMNS = 2**31 - 1  # a model stores feature indices as int32


class NonNumericError(InputError, TypeError):
    """An array cannot be converted to numbers. scikit-learn expects a TypeError in this case."""


def read_in_memory_table(
    data: Any, selection: ColumnSelection, communicator: Communicator, threads: int
) -> Table:
    """Collective. Convert the local rank's rows to a table. GPU arrays stay on the GPU."""
    is_frame = is_data_frame(data)
    communicator.require_same({"table type": "a data frame" if is_frame else "an array"})
    read_data = _read_frame if is_frame else _read_matrix
    table = read_data(data, selection, communicator, threads)
    row_count = len(table)
    with communicator.allgather_errors():
        for role, values in selection.role_arrays.items():
            setattr(table, role, _to_array(values))
        for role in selection.roles:
            array = getattr(table, role)
            if (
                role == "target"
                and array.ndim == 2
                and len(array) == row_count
                and array.shape[1] > 1
            ):
                table.target_names = table.target_names or _get_target_names(
                    selection.target, array.shape[1]
                )
                continue
            # The group may be a shorter array of group sizes.
            if role != "group" and array.shape not in ((row_count,), (row_count, 1)):
                raise InputError(
                    f"the {role} has shape {array.shape}, but the table has {row_count} rows, and "
                    "each needs one value"
                )
            setattr(table, role, array.reshape(-1))
    return table


def _get_target_names(target: Any, target_count: int) -> list[str]:
    """Return the column names of a data frame of targets, or default names for an array."""
    if is_data_frame(target):
        return get_frame_columns(target).names
    return list(map(make_target_key, range(target_count)))


def _read_frame(
    frame: Any, selection: ColumnSelection, communicator: Communicator, threads: int
) -> Table:
    """Collective. Convert a pandas, Polars or Arrow data frame."""
    with communicator.allgather_errors():
        frame = normalize_frame(frame)
        keys, header = get_frame_columns(frame)
        columns = selection.resolve_column_names(_FRAME_SOURCE, header, len(header))
        keys_by_name = dict(zip(columns, keys, strict=True))
        selection, schema = selection.bind_columns(_FRAME_SOURCE, columns)
        selection.check_columns(_FRAME_SOURCE, columns, schema)
        features_by_column = schema.get_features_by_input_column()
        inputs = pa.table(
            {
                name: convert_column_to_arrow(frame[keys_by_name[name]], name)
                for name in features_by_column
            }
        )
    communicator.require_same({"features": schema.feature_names})

    # A column with a categorical dtype on any rank is categorical on all ranks.
    local_names = [field.name for field in inputs.schema if pa.types.is_dictionary(field.type)]
    categorical = set().union(*communicator.allgather(local_names)) - set(schema.embeddings)
    selection = replace(selection, categorical=[*selection.categorical, *sorted(categorical)])
    feature_count = schema.feature_count
    batch_size = compute_batch_size(feature_count)

    def parse_batches(string_features: set[int], exact_features: set[int]) -> list[FeatureBatch]:
        def parse_batch(start: int) -> FeatureBatch:
            rows = RawBatch(inputs[start : start + batch_size], lambda row: f"row {start + row}")
            return FeatureBatch.from_raw_batch(
                rows, features_by_column, feature_count, string_features, exact_features
            )

        with communicator.allgather_errors():
            batches = list(map_in_threads(parse_batch, range(0, len(inputs), batch_size), threads))
        record_summary_labels(batches, selection)
        return batches

    batches, schema = read_features(parse_batches, schema, selection, communicator, threads)
    roles: dict[str, Any] = {
        role: np.asarray(frame[keys_by_name[name]]) for role, name in selection.role_columns.items()
    }
    first_target = roles.get("target", roles.get(make_target_key(0), selection.target))
    attach_numeric_target(batches, first_target)
    with communicator.allgather_errors():
        roles = stack_targets(roles, selection.target)
    reject_summary_rows(batches, schema, selection, communicator)
    if not features_by_column:
        return Table(np.empty((len(frame), 0)), schema, **roles)
    return Table(concatenate_batches(batches, feature_count, threads), schema, **roles)


def _read_matrix(
    data: Any, selection: ColumnSelection, communicator: Communicator, threads: int
) -> Table:
    """Collective. Convert a dense array, a nested sequence or a sparse matrix."""
    model_schema = selection.schema or Schema(0)
    with communicator.allgather_errors():
        matrix = _validate_matrix(data, selection, model_schema)
    schema = Schema(matrix.shape[1])
    table_type = "sparse" if is_sparse(matrix) else "dense"
    communicator.require_same({"features": schema.feature_count, "table type": table_type})
    if is_sparse(matrix):
        csr, schema.number_encodings = encode_sparse_features(
            _to_csr(matrix), selection.number_encodings, communicator
        )
        return Table(csr, schema)
    encodings = (model_schema.categories, model_schema.date_encodings, selection.number_encodings)
    if selection.schema and not (selection.categorical or any(encodings)):
        with communicator.allgather_errors():
            return Table(_to_float32(matrix), schema)

    def parse_batches(string_features: set[int], exact_features: set[int]) -> list[FeatureBatch]:
        with communicator.allgather_errors():
            batch = _convert_matrix(matrix, string_features, exact_features)
        return [batch]

    (batch,), schema = read_features(parse_batches, schema, selection, communicator, threads)
    return Table(batch.features, schema)


def _convert_matrix(
    matrix: Array, string_features: set[int], exact_features: set[int]
) -> FeatureBatch:
    """Convert a dense array as `FeatureBatch.from_raw_batch` converts a table."""
    arrays = get_array_module(matrix)
    string_columns = {}
    if string_features:
        features = arrays.empty(matrix.shape, np.float32)
        for feature in range(matrix.shape[1]):
            if feature in string_features:
                string_columns[feature] = _encode_strings(matrix[:, feature])
            else:
                features[:, feature] = _to_float32(matrix[:, feature])
    else:
        # The exact features will be overwritten, which must not modify the caller's array.
        features = _to_float32(matrix, copy=bool(exact_features))
    raw_rows = to_host(matrix[arrays.asarray(get_edge_indices(*matrix.shape))])
    is_numeric = ~np.isin(np.arange(matrix.shape[1]), list(string_features))
    edge_rows = np.zeros(
        raw_rows.shape, np.float32 if np.can_cast(matrix.dtype, np.float32) else float
    )
    edge_rows[:, is_numeric] = raw_rows[:, is_numeric]
    exact_columns = {
        feature: convert_array(matrix[:, feature]) for feature in exact_features - string_features
    }
    return FeatureBatch(features, "row {}".format, edge_rows, string_columns, exact_columns)


def _validate_matrix(data: Any, selection: ColumnSelection, model_schema: Schema) -> Any:
    """Return `data` as a 2-D array or sparse matrix to which `selection` can be applied."""
    names = [
        *selection.role_columns.values(),
        *selection.ignore,
        *selection.embedded,
        *model_schema.embeddings,
    ]
    if names:
        raise InputError(f"cannot select column {names[0]!r}: an array's columns have no names")
    if is_sparse(data) and selection.categorical:
        raise InputError(
            f"sparse input cannot have categorical columns, but categorical={selection.categorical}"
        )
    matrix = data if is_sparse(data) else _to_array(data)
    # scikit-learn's estimator checks match "Reshape your data" and "Complex data not supported".
    if matrix.ndim != 2:
        raise InputError(
            f"the features must have 2 dimensions, but their shape is {matrix.shape}. "
            "Reshape your data to one row per example"
        )
    if matrix.shape[1] > _MAX_SPARSE_COLUMNS:
        raise InputError(
            f"the matrix has {matrix.shape[1]:,} columns; the maximum is {_MAX_SPARSE_COLUMNS:,}"
        )
    if matrix.dtype.kind == "c":
        raise InputError(f"Complex data not supported: the features have dtype {matrix.dtype}")
    return matrix


def _encode_strings(column: Array) -> EncodedStrings:
    """Dictionary-encode a column of a NumPy or CuPy array."""
    if is_gpu_array(column):
        distinct_values, codes = np.unique(column, return_inverse=True)
        # NaN sorts last, so dropping it leaves the other codes unchanged.
        non_null_values = pa.array(to_host(distinct_values), from_pandas=True).drop_null()
        dictionary = cast_to_strings(non_null_values)
        codes = np.where(codes < len(dictionary), codes, -1)
        return EncodedStrings(dictionary, codes, is_from_numbers=True)
    try:
        return EncodedStrings.from_arrow(pa.array(column, from_pandas=True))
    except pa.ArrowException as error:
        raise NonNumericError(
            f"a categorical or date column must be all numbers or all strings: {error}"
        ) from error


def _to_float32(array: Array, copy: bool = False) -> Array:
    try:
        # Values beyond the float32 range become infinite, which preserves their order.
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=copy)
    except (TypeError, ValueError) as error:
        raise NonNumericError(
            f"the features must be an array of numbers, or a data frame: {error}"
        ) from error


def _to_csr(matrix: Any) -> Any:
    """Return a sparse matrix as a CSR array in canonical form, without rounding its values."""
    import scipy.sparse

    dtype = np.promote_types(matrix.dtype, np.float32) if matrix.dtype.itemsize < 8 else None
    csr = scipy.sparse.csr_array(matrix, dtype=dtype)
    if not csr.has_canonical_format:
        csr = csr.copy()  # It may share memory with `matrix`.
        csr.sum_duplicates()
    return csr


def _to_array(data: Any) -> Array:
    """Convert `data` to a NumPy or CuPy array, with NaN for masked elements."""
    if is_gpu_array(data):
        import cupy

        return cupy.asarray(data)
    if np.ma.is_masked(data):
        return data.astype(data.dtype if data.dtype.kind == "f" else object).filled(np.nan)
    # With an inferred dtype, NumPy would convert a NaN in a list of strings to the string "nan".
    return np.asarray(data, object if isinstance(data, list | tuple) else None)
