"""Classification of one row as a header or as data, by comparison with the rows below it."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import compress

import numpy as np
import pyarrow as pa

from hpcembed.readers.delimited.dialect import is_value
from hpcembed.readers.delimited.sample import (
    HeaderHints,
    SampleRow,
    flatten_rows,
    is_index,
    is_number_field,
)
from hpcembed.readers.values import (
    DECIMAL_MARKS,
    MISSING_TOKENS,
    is_missing_number,
    parse_numbers,
)

_YEARS = range(1900, 2100)
_MAX_NAME_DIGITS = 9


class RowType(Enum):
    """The classification of the first row after the preamble."""

    HEADER = auto()
    DATA = auto()
    AMBIGUOUS = auto()

    @classmethod
    def from_bool(cls, is_header: bool) -> "RowType":
        return cls.HEADER if is_header else cls.DATA


def classify_row(rows: Sequence[SampleRow], hints: HeaderHints) -> RowType:
    """Classify `rows[0]` by the strongest evidence that is available."""
    row, *body = rows
    if has_known_names(row, hints):
        return RowType.HEADER
    return (
        _classify_by_keys(row, body, hints)
        or _classify_by_types(row, body, hints)
        or _classify_by_values(row, body, hints)
    )


def has_known_names(row: SampleRow, hints: HeaderHints) -> bool:
    """Return whether `row` has conventional names, or all the expected names."""
    if hints.name_matcher and hints.name_matcher(row.fields).name_count:
        return True
    words = {field for field in row.fields if field[:1].isalpha()}
    return bool(hints.column_names) and hints.column_names <= words


def has_boolean_column(rows: Sequence[SampleRow], hints: HeaderHints) -> bool:
    """Return whether `rows[0]` starts a column of booleans, and its keys are inconclusive."""
    row, *body = rows
    if _classify_by_keys(row, body, hints):
        return False
    return bool((_find_booleans(row, body) & _find_numeric_columns(body, len(row), hints)).any())


def _classify_by_keys(row: SampleRow, body: list[SampleRow], hints: HeaderHints) -> RowType | None:
    """A row is data if its keys look like those of the body."""
    keys = row.fields[: hints.key_column_count]
    if not keys:
        return None
    if not keys[0]:  # a key is never empty, but the name of pandas' index is
        return RowType.from_bool(len({"", *_get_column(body, 0)}) == 1 + len(body))
    if body and _has_default_names(row, body, hints):
        return RowType.HEADER
    if not body or min(map(len, body)) < len(row) or is_number_field(keys).any():
        return RowType.DATA
    # If a key recurs, text above numbers is more likely to be a mistyped number than a name.
    has_recurring_key = any(key in body_row.fields for body_row in body for key in keys)
    return RowType.DATA if has_recurring_key else None


def _has_default_names(row: SampleRow, body: list[SampleRow], hints: HeaderHints) -> bool:
    """Return whether `row` has pandas' names 0, 1, 2, ... above a column that is not numeric."""
    default_names = list(map(str, range(len(row))))
    key_count = hints.key_column_count
    if len(row) < key_count or row.fields[:key_count] != default_names[:key_count]:
        return False
    # Keys may mix numbers and text, so a single number makes the row plausible as data.
    if not is_number_field(_get_column(body, 0)).any():
        return True
    return row.fields == default_names and any(
        _is_parsed_number(pa.array(_get_column(body, column))).mean() <= 0.5
        for column in range(key_count, len(row))
    )


def _classify_by_types(row: SampleRow, body: list[SampleRow], hints: HeaderHints) -> RowType | None:
    """A row is a header if it has text in a numeric column."""
    if hints.allows_dates_and_missing:
        is_text = ~is_value(pa.array(row.fields))
    else:
        is_text = _is_word(row.fields)
    if hints.numeric_columns is not None:
        return RowType.from_bool(any(is_text[column] for column in hints.numeric_columns))
    # Booleans count as numbers in the body, so a boolean above other booleans is not a name.
    is_name = is_text & ~_find_booleans(row, body)
    name_count = (is_name & _find_numeric_columns(body, len(row), hints)).sum()
    if not name_count:
        return None
    if not body:
        return RowType.from_bool(hints.expects_header)
    # Next to at least as many fractions, a word above numbers may be a corrupt value. If there
    # are keys, `_classify_by_keys` has already tested for that. If no body row has the same
    # length, the column types are unconfirmed, so decimal commas count as fractions too.
    marks = "." if any(len(body_row) == len(row) for body_row in body) else ".,"
    values = compress(row.fields, ~is_text)
    fraction_count = sum(any(mark in value for mark in marks) for value in values)
    is_ambiguous = fraction_count >= name_count and not hints.key_column_count
    return RowType.AMBIGUOUS if is_ambiguous else RowType.HEADER


def _classify_by_values(row: SampleRow, body: list[SampleRow], hints: HeaderHints) -> RowType:
    """A row with the same types as the body is a header only if its values are atypical."""
    if hints.key_column_count:
        return RowType.DATA  # unlike a category, a key is typical even if it does not recur
    recurs = [
        any(body_row.fields[column : column + 1] == [field] for body_row in body)
        for column, field in enumerate(row.fields)
        if field
    ]
    fields = pa.array(row.fields)
    is_value_field = is_value(fields)
    if not (is_value_field & ~is_missing_number(fields)).any():  # only text
        return RowType.from_bool(hints.expects_header and not any(recurs))
    values = list(filter(None, compress(row.fields, is_value_field)))
    return _classify_numeric_names(row, body, values, recurs, hints)


def _classify_numeric_names(
    row: SampleRow, body: list[SampleRow], values: list[str], recurs: list[bool], hints: HeaderHints
) -> RowType:
    """Decide whether the `values` in a row are names, such as pandas' 0, 1, 2 or years.

    `recurs` tells, for each non-empty field, whether it occurs again in its column.
    """
    known_names = hints.column_names.intersection(row.fields)
    if any(not is_index(name) or int(name) >= len(row) for name in known_names):
        return RowType.HEADER  # the user's reference to a column cannot be an index
    if not all(value.isdecimal() and len(value) <= _MAX_NAME_DIGITS for value in values):
        return RowType.DATA
    start = int(values[0])
    has_only_values = values == row.nonempty_fields
    if values == [str(start + offset) for offset in range(len(values))]:
        are_indices = has_only_values and (start == 0 or bool(known_names))
        are_years = len(values) > 1 and start in _YEARS
        if are_indices or are_years:
            resembles_body = all(recurs) if has_only_values else any(recurs)
            return RowType.AMBIGUOUS if resembles_body else RowType.HEADER
    if not has_only_values:
        return RowType.DATA
    if not row.fields[0] and all(body_row.fields[0] for body_row in body):  # above pandas' index
        return RowType.from_bool(len(set(values)) == len(row) - 1 > 1)
    are_distinct = len(set(row.fields)) == len(row)
    return RowType.AMBIGUOUS if known_names and are_distinct else RowType.DATA


def _find_numeric_columns(
    body: list[SampleRow], column_count: int, hints: HeaderHints
) -> np.ndarray:
    """Return whether each of the first `column_count` columns is numeric in all body rows."""
    if not hints.is_rectangular:
        body = [SampleRow(row.fields[:column_count]) for row in body]
    fields = flatten_rows(body, column_count)
    is_numeric = is_value(fields) if hints.allows_dates_and_missing else _is_parsed_number(fields)
    return is_numeric.reshape(-1, column_count).all(axis=0)


def _find_booleans(row: SampleRow, body: list[SampleRow]) -> np.ndarray:
    """Return whether each field of `row` is a boolean above at least one other boolean."""
    return np.array(
        [
            _is_boolean(field) and any(map(_is_boolean, _get_column(body, column)))
            for column, field in enumerate(row.fields)
        ]
    )


def _is_word(fields: list[str]) -> np.ndarray:
    """Return whether each field starts with a letter and is neither a number nor missing."""
    is_alphabetic = [
        field[:1].isalpha() and field not in MISSING_TOKENS and field.lower() != "nan"
        for field in fields
    ]
    return np.array(is_alphabetic) & ~is_number_field(fields)


def _is_parsed_number(fields: pa.Array) -> np.ndarray:
    """Return whether each field is a number or a boolean, with either decimal mark."""
    numbers = [parse_numbers(fields, decimal).values for decimal in DECIMAL_MARKS]
    return ~np.isnan(numbers).all(axis=0)


def _is_boolean(field: str) -> bool:
    return field.lower() in ("true", "false")


def _get_column(rows: Sequence[SampleRow], column: int) -> list[str]:
    """Return the fields in `column`, with an empty string for each row that is too short."""
    return [row.fields[column] if column < len(row) else "" for row in rows]
