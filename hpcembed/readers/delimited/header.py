"""Header detection for all delimited text: tables, edge lists and small lists.

A file consists of an optional preamble, an optional header and the body. `detect_header` takes
these steps, each of which uses what the caller states in `HeaderHints`:

1. Search the first rows for known column names, or for the last text row above numeric keys.
2. Otherwise, skip the leading rows that differ in shape from the body, and classify the next row
   by comparing it with the rows below it.
3. If that row is data, decide how many of the skipped rows are really a preamble.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcembed.readers.delimited.dialect import is_value
from hpcembed.readers.delimited.row_type import (
    RowType,
    classify_row,
    has_boolean_column,
    has_known_names,
)
from hpcembed.readers.delimited.sample import (
    HeaderHints,
    NameMatch,
    SampleRow,
    find_field_count,
    is_index,
    is_number_field,
)

_QUOTED_ROWS_TO_CHECK = 9
_MIN_NUMERIC_KEYS = 6  # fewer may well be a coincidence in a column of mixed keys


class FirstRow(NamedTuple):
    """The first row after the preamble."""

    preamble_row_count: int
    row_type: RowType


def detect_header(
    rows: Sequence[SampleRow], hints: HeaderHints, header: bool | None = None
) -> FirstRow:
    """Locate and classify the first row after the preamble. `rows` must not be empty.

    `header` is the user's option. Unless it is None, it determines the row's type.
    """
    if header is not False:
        first_row = _search_known_names(rows, hints) or _search_above_numeric_keys(rows, hints)
        if first_row:
            return first_row._replace(row_type=RowType.HEADER) if header else first_row

    field_count = _estimate_body_field_count(rows, hints)
    skipped_count = _count_unlike_rows(rows, field_count, hints)
    row_type = classify_row(rows[skipped_count:], hints)
    if header is not False and row_type is not RowType.DATA:
        return FirstRow(skipped_count, RowType.HEADER if header else row_type)

    # Without a header below it, a skipped row with several fields may be a row with empty fields,
    # or a header whose length differs from the body's.
    preamble_count = len(list(takewhile(lambda row: len(row) == 1, rows[:skipped_count])))
    if preamble_count == skipped_count:
        row_type = RowType.DATA
    elif hints.is_rectangular:
        row_type = RowType.from_bool(len(rows[preamble_count]) != field_count)
    elif (
        len(rows[skipped_count]) == field_count
        and (row_type is not RowType.DATA or _has_typed_column(rows[skipped_count:], hints))
        and not (skipped_count == 1 and _has_row_names(rows, hints))
    ):
        preamble_count = skipped_count
        row_type = RowType.DATA
    else:
        preamble_count = 0
        row_type = classify_row(rows, hints)
    return FirstRow(preamble_count, row_type if header is None else RowType.from_bool(header))


def get_column_names(rows: Sequence[SampleRow], hints: HeaderHints) -> list[str]:
    """Return the names in the header `rows[0]`, aligned with the fields of the rows below it."""
    header, *body = rows
    if _has_row_names(rows, hints) or _has_blank_index_name(rows):
        return ["", *header.fields]
    if not (hints.is_rectangular and body):
        return header.fields
    # Some writers put a trailing delimiter after only the header, or after only the rows.
    field_count = find_field_count(body)
    common_count = min(field_count, len(header))
    if any(any(row.fields[common_count:]) for row in rows):
        return header.fields
    return (header.fields + [""] * field_count)[:field_count]


def _search_known_names(rows: Sequence[SampleRow], hints: HeaderHints) -> FirstRow | None:
    """Return the row with the most known names, unless it appears to be data."""
    names = {name for name in hints.column_names if not is_index(name)}
    matches = [
        hints.name_matcher(row.fields)
        if hints.name_matcher
        else NameMatch(len(names.intersection(row.fields)))
        for row in rows[: hints.search_row_count]
    ]
    index = max(
        range(len(matches)),
        key=lambda index: (matches[index].name_count, len(rows[index].nonempty_fields) > 1),
    )
    if not matches[index].name_count:
        return None
    candidate = rows[index]

    def is_like_candidate(row: SampleRow) -> bool:
        # Spreadsheets pad a title with empty fields to the length of the other rows.
        is_padded = len(row.nonempty_fields) < len(candidate.nonempty_fields)
        return len(row) == len(candidate) and not (hints.is_rectangular and is_padded)

    # Data may contain the names too, so a row below similar rows needs further evidence.
    is_header = (
        not any(map(is_like_candidate, rows[:index]))
        or matches[index].is_conclusive
        or _have_numeric_keys(rows[index + 1 :], hints)
    )
    return FirstRow(index, RowType.HEADER) if is_header else None


def _search_above_numeric_keys(rows: Sequence[SampleRow], hints: HeaderHints) -> FirstRow | None:
    """Return the last of several leading text rows, if it fits the numeric keys below it."""
    leading_rows = takewhile(
        lambda row: len(row) == 1 or not _have_numeric_keys([row], hints),
        rows[: hints.search_row_count + 1],
    )
    index = len(list(leading_rows)) - 1
    preamble, candidate, body = rows[:index], rows[index], rows[index + 1 :]
    if (
        index < 1
        or not _have_numeric_keys(body, hints)
        or is_number_field(candidate.fields).any()
        or any(has_known_names(row, hints) for row in preamble)
    ):
        return None
    # Without R's row numbers below it, a quoted row that is one field short may be a title.
    if _has_row_names(rows[index:], hints) and _are_numbered(body, start=1):
        return FirstRow(index, RowType.HEADER)

    # A title with as many fields as the header looks like a data row whose keys are text.
    titles = [row for row in preamble if len(row) == len(candidate)]
    keys = [key for row in body for key in row.fields[: hints.key_column_count]]
    is_possible_header = (
        titles
        and len(candidate) == find_field_count(body)
        and is_number_field(keys).sum() >= _MIN_NUMERIC_KEYS
        and all(set(row.fields).isdisjoint([*keys, *candidate.fields]) for row in titles)
        and classify_row(rows[index:], hints) is RowType.HEADER
    )
    return FirstRow(index, RowType.AMBIGUOUS) if is_possible_header else None


def _estimate_body_field_count(rows: Sequence[SampleRow], hints: HeaderHints) -> int:
    if hints.is_rectangular:
        return find_field_count(rows)
    # If lengths may vary, use only the later rows, and break ties toward fewer fields.
    return int(np.bincount([len(row) for row in rows[len(rows) // 2 :]]).argmax())


def _count_unlike_rows(rows: Sequence[SampleRow], field_count: int, hints: HeaderHints) -> int:
    """Count the leading rows that have neither the shape of a body row nor any of its values."""
    last_row_has_several_fields = len(rows[-1].nonempty_fields) > 1

    def is_unlike_body(row: SampleRow) -> bool:
        is_title = row.nonempty_fields == row.fields[:1] and last_row_has_several_fields
        if len(row) == field_count and not is_title:
            return False
        if hints.key_column_count:
            return not _have_numeric_keys([row], hints)
        return not is_value(pa.array(row.nonempty_fields, pa.string())).any()

    return len(list(takewhile(is_unlike_body, rows[:-1][: hints.search_row_count])))


def _has_row_names(rows: Sequence[SampleRow], hints: HeaderHints) -> bool:
    """Return whether `rows[0]` is a quoted header that omits the row names, as R writes it."""
    header, *body = rows
    if not (header.is_quoted and body and find_field_count(body) == len(header) + 1):
        return False
    # In a table, the extra field may instead be the result of a trailing delimiter.
    return not hints.is_rectangular or (
        all(row.is_quoted for row in body[:_QUOTED_ROWS_TO_CHECK])
        and any(row.fields[-1] for row in body)
    )


def _has_blank_index_name(rows: Sequence[SampleRow]) -> bool:
    """Return whether the header `rows[0]` has whitespace above row numbers, as pandas prints it."""
    header, *body = rows
    return (
        header.is_indented
        and _are_numbered(body, start=0)
        and all(len(row) == len(header) + 1 and not row.is_indented for row in body)
    )


def _are_numbered(rows: Sequence[SampleRow], start: int) -> bool:
    """Return whether there are rows, and their first fields count upward from `start`."""
    return bool(rows) and all(row.fields[0] == str(index) for index, row in enumerate(rows, start))


def _has_typed_column(rows: Sequence[SampleRow], hints: HeaderHints) -> bool:
    """Return whether numeric keys or booleans distinguish `rows` from the text above them."""
    return _have_numeric_keys(rows, hints) or has_boolean_column(rows, hints)


def _have_numeric_keys(rows: Sequence[SampleRow], hints: HeaderHints) -> bool:
    """Return whether there are rows and keys, and every row's first key is a number."""
    if not (hints.key_column_count and rows):
        return False
    return bool(is_number_field([row.fields[0] for row in rows]).all())
