"""Validation of the tables that the tree estimators' `fit` receives."""

import os
from numbers import Number, Real
from typing import Any

from hpcembed.readers.frames import get_frame_columns, is_data_frame, normalize_frame
from hpcembed.readers.tables.selection import is_column_key
from hpcembed.readers.tables.target_columns import TargetColumns, select_targets
from hpcembed.runtime.errors import InputError
from hpcembed.trees.training.inputs import TableSource


def check_table_type(name: str, table: Any) -> None:
    """Raise InputError if the argument `name` has a type that no table has."""
    if table is None or isinstance(table, Number | bytes) or type(table) is dict:
        advice = "; to hold out rows, set valid_fraction" if isinstance(table, float) else ""
        raise InputError(
            f"{name} must be an array, a sparse matrix, a data frame or a path, not "
            f"{type(table).__name__}{advice}"
        )


def parse_target(target: Any, table: Any, may_be_labels: bool = False) -> Any:
    """Return the `y` of `fit` for `read_table`, which takes a plain list for the target's values.

    For files, a list of names or positions selects columns. For a data frame, a list of strings
    does, unless they are class labels, which needs `may_be_labels`.
    """
    # A slice of the columns of a pandas frame is an array of objects.
    is_object_array = getattr(getattr(target, "dtype", None), "kind", None) == "O"
    if not (isinstance(target, list | tuple) or (is_object_array and not may_be_labels)):
        return target
    if _are_paths(table):
        is_selection = all(map(is_column_key, target))
    elif is_data_frame(table) and all(isinstance(item, str) for item in target):
        frame = normalize_frame(table)
        has_name = not set(target).isdisjoint(get_frame_columns(frame).names)
        has_other_length = len(target) != len(frame)
        is_selection = (all if may_be_labels else any)([has_name, has_other_length])
    else:
        return target
    return select_targets(list(target)) if is_selection and len(target) else target


def _are_paths(table: Any) -> bool:
    items = table if isinstance(table, list | tuple) else [table]
    return all(isinstance(item, str | os.PathLike) for item in items)


def parse_prediction_offset(offset: Any) -> Any:
    """Return `offset` for `read_table`. In prediction, an integer is a constant, not a position."""
    return float(offset) if isinstance(offset, Real) else offset


def parse_validation_sets(valid: Any, training_source: TableSource) -> list[TableSource]:
    """Return a source for each validation set in the `valid` argument of `fit`."""
    is_tuple_of_sets = isinstance(valid, tuple) and all(isinstance(item, tuple) for item in valid)
    entries = valid if isinstance(valid, list) or is_tuple_of_sets else [valid]
    return [_parse_validation_set(entry, training_source) for entry in entries if entry is not None]


def _parse_validation_set(entry: Any, training_source: TableSource) -> TableSource:
    if isinstance(entry, tuple):
        if not 1 <= len(entry) <= len(TableSource._fields):
            raise InputError(
                f"valid has a tuple of {len(entry)} items; expected (X, y), optionally followed by "
                "sample_weight, group and offset"
            )
        source = TableSource(*entry)
        offsets = (source.offset, training_source.offset)
        is_same_column = all(map(is_column_key, offsets)) and offsets[0] == offsets[1]
        if not is_same_column:
            source = source._replace(offset=parse_prediction_offset(source.offset))
        is_multi_target = isinstance(training_source.target, TargetColumns)
        return source._replace(
            target=parse_target(source.target, source.data, may_be_labels=not is_multi_target)
        )

    # The entry is a table that has the training table's role columns, or a LIBSVM file.
    check_table_type("valid", entry)
    role_columns = {
        role: column for role, column in training_source.roles.items() if is_column_key(column)
    }
    has_target_array = training_source.target is not None and "target" not in role_columns
    if has_target_array and not _are_paths(entry):
        raise InputError(
            "y is an array, so valid must be a tuple (X, y) or a list of such tuples, but it "
            f"contains a {type(entry).__name__} in place of a tuple"
        )
    return TableSource(entry, **role_columns)
