"""Uniform access to the columns of pandas, Polars and Arrow data frames.

Frames are recognized by duck typing, so that neither pandas nor Polars is imported. narwhals is not
a substitute: it rejects Arrow record batches and frames with duplicate column names, and it does
not convert pandas' sparse and interval columns.
"""

from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import pyarrow as pa

from hpcembed.runtime.errors import InputError

_PANDAS_INDEX_PREFIX = "__index_level_"  # Arrow stores an unnamed pandas index under this prefix.


class FrameColumns(NamedTuple):
    """The columns of a data frame, in order."""

    keys: list[Any]  # `frame[key]` is the column; pandas allows keys that are not strings
    names: list[str]  # the names by which users select the columns


def is_data_frame(data: Any) -> bool:
    # Check the type, because accessing `columns` makes a lazy frame resolve its schema.
    return hasattr(type(data), "columns")


def get_frame_columns(frame: Any) -> FrameColumns:
    is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
    keys = list(frame.column_names if is_arrow else frame.columns)
    return FrameColumns(keys, normalize_column_names(keys))


def normalize_column_names(keys: Iterable[Any]) -> list[str]:
    """Convert column keys to strings. A stored pandas index gets the empty name."""
    return ["" if name.startswith(_PANDAS_INDEX_PREFIX) else name for name in map(str, keys)]


def normalize_frame(frame: Any) -> Any:
    """Return `frame` as a pandas frame or as Arrow data, or raise InputError if it is lazy."""
    if hasattr(type(frame), "collect"):
        raise InputError(f"the data frame is a lazy {type(frame).__name__}; call collect() first")
    return frame.to_arrow() if hasattr(frame, "to_arrow") else frame


def convert_column_to_arrow(column: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """Convert a column of a normalized frame to Arrow. `name` is used in error messages."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "sparse"):
        column = column.sparse.to_dense()
    # Intervals and periods would become extension types, which do not cast to their labels.
    category_dtype = column.cat.categories.dtype.name if hasattr(column, "cat") else ""
    if category_dtype.startswith(("interval", "period")):
        column = column.cat.rename_categories(str)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        # pandas reads a spreadsheet's column of 113803 and A/5 21171 as integers and strings.
        types = set(map(type, column.dropna()))
        if str in types and all(issubclass(value_type, str | Real) for value_type in types):
            return pa.array(column.map(str, na_action="ignore"), from_pandas=True)
        raise InputError(f"column {name!r} must be all numbers or all strings: {error}") from error
