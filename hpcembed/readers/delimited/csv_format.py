"""Detection of a CSV file's format from its first rows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from hpcembed.readers.delimited.dialect import (
    MAX_SAMPLE_ROWS,
    WHITESPACE,
    DialectHints,
    detect_delimiter,
)
from hpcembed.readers.delimited.grouping import DeferredDecimalMark, find_decimal_mark
from hpcembed.readers.delimited.header import detect_header, get_column_names
from hpcembed.readers.delimited.row_type import RowType
from hpcembed.readers.delimited.sample import HeaderHints, SampleRow, flatten_rows
from hpcembed.readers.files.chunks import ByteRange, Chunk, read_head
from hpcembed.readers.files.input_file import InputFile
from hpcembed.readers.files.quoting import (
    align_to_rows,
    iter_row_bounds,
    split_fields,
    validate_multiline_fields,
)
from hpcembed.readers.files.signatures import reject_foreign_format
from hpcembed.readers.options import DELIMITERS, TableOptions
from hpcembed.readers.values import (
    DECIMAL_ADVICE,
    detect_decimal_mark,
    is_missing_number,
    is_number,
    parse_numbers,
    to_numpy,
)

_DIALECT_HINTS = DialectHints(candidates=",;\t|", default=",", is_rectangular=True)
_HEADER_SEARCH_ROWS = 100
_EXPECTED_FORMATS = "a table must be CSV, TSV, Parquet, HDF5, NPY, NPZ or LIBSVM"


@dataclass
class CsvFormat:
    """The format of one CSV file. The sets of column indices describe only its first rows."""

    body: ByteRange
    delimiter: str
    column_count: int
    preamble_row_count: int
    column_names: list[str] | None  # None if there is no header
    header_line: bytes
    decimal: str | None = None
    deferred_decimal: DeferredDecimalMark | None = None  # set if later rows must decide `decimal`
    text_columns: set[int] = field(default_factory=set)  # not only numbers and missing values
    plain_number_columns: set[int] = field(default_factory=set)  # only ungrouped numbers
    unconvertible_columns: set[int] = field(default_factory=set)  # Arrow cannot parse as floats

    def describe_anomalies(self) -> str:
        """Return the unusual properties for the log, or an empty string if there are none."""
        anomalies = []
        if self.preamble_row_count:
            noun = "line" if self.preamble_row_count == 1 else "lines"
            anomalies.append(f"skipped {self.preamble_row_count} preamble {noun}")
        if self.column_names is None:
            anomalies.append("no header, so columns are named by their zero-based index")
        if self.decimal == "comma":
            anomalies.append("decimal commas")
        return "; ".join(anomalies)


@dataclass(frozen=True, kw_only=True)
class _CsvRow(SampleRow):
    """A sample row with its offsets in the head of the file."""

    start: int
    stop: int


def detect_csv_format(
    file: InputFile,
    options: TableOptions,
    expected_columns: Collection[str] = (),
    expects_header: bool = True,
    raw: bool = False,
) -> CsvFormat | None:
    """Return the format of `file`, or None if the file is blank.

    `expected_columns` are names or indices. `expects_header` is False if the model was trained on a
    table without a header. With `raw`, the rows will not be parsed, so neither their encoding nor
    their numbers are examined.
    """
    head = read_head(file)
    if not raw:
        reject_foreign_format(head, _EXPECTED_FORMATS)
    head.validate_text(require_utf8=not raw)
    delimiter = DELIMITERS.get(options.delimiter) or detect_delimiter(
        head.data.decode(errors="replace"), _DIALECT_HINTS
    )
    rows = _sample_rows(head, delimiter)
    if not rows:
        return None

    hints = HeaderHints(
        column_names=frozenset(expected_columns),
        allows_dates_and_missing=True,
        is_rectangular=True,
        expects_header=expects_header,
        search_row_count=_HEADER_SEARCH_ROWS,
    )
    preamble_row_count, row_type = detect_header(rows, hints, options.header)
    rows = rows[preamble_row_count:]
    first_row = rows[0]
    if row_type is RowType.AMBIGUOUS:
        message = "this line may be either a header or a data row; pass --header or --no-header"
        raise head.make_error(first_row.start, message)
    if row_type is RowType.HEADER:
        column_names = get_column_names(rows, hints)
        body_rows = rows[1:]
        body_start = first_row.stop
    else:
        column_names = None
        body_rows = rows
        body_start = first_row.start if preamble_row_count else 0

    # The parser validates quotes only in the body.
    for chunk in align_to_rows([Chunk(file, head.start, head.data[:body_start])], delimiter):
        validate_multiline_fields(chunk, delimiter)
    csv_format = CsvFormat(
        body=ByteRange(file, head.start + body_start),
        delimiter=delimiter,
        column_count=len(column_names or first_row.fields),
        preamble_row_count=preamble_row_count,
        column_names=column_names,
        header_line=head.data[first_row.start : body_start].rstrip(b"\r\n"),
    )
    if not raw:
        body_rows = [row for row in body_rows if len(row) == csv_format.column_count]
        csv_format.decimal = _resolve_decimal(csv_format, body_rows, options.decimal, head)
        _classify_columns(csv_format, body_rows)
        # If the sample has a mark but no `decimal`, its columns differ, and each decides its own.
        sample = head.data[body_start : rows[-1].stop]
        if delimiter == ";" and not (csv_format.decimal or find_decimal_mark(sample)):
            csv_format.deferred_decimal = DeferredDecimalMark(csv_format.body)
    return csv_format


def _sample_rows(head: Chunk, delimiter: str) -> list[_CsvRow]:
    """Return the first non-blank rows. The last one may be truncated inside a quoted field."""
    nonblank_bounds = (
        (start, stop)
        for start, stop in iter_row_bounds(head.data, delimiter)
        if head.data[start:stop].strip()
    )
    rows = []
    for start, stop in islice(nonblank_bounds, MAX_SAMPLE_ROWS):
        text = head.data[start:stop].decode(errors="replace").replace("\r\n", "\n")
        is_quoted = text.startswith('"')
        if delimiter == WHITESPACE:  # np.savetxt prefixes its header with "# "
            text = text.strip().removeprefix("# ")
        fields = [value.strip() for value in split_fields([text], delimiter)[0]]
        if any(fields):
            rows.append(_CsvRow(fields, is_quoted, start=start, stop=stop))
    return rows


def _resolve_decimal(
    csv_format: CsvFormat, rows: list[_CsvRow], requested_decimal: str, head: Chunk
) -> str | None:
    """Return "point" or "comma", or None if the sample does not determine the separator."""
    if requested_decimal != "auto":
        return requested_decimal
    fields = flatten_rows(rows, csv_format.column_count)
    decimal = detect_decimal_mark(fields, csv_format.column_count)
    if csv_format.delimiter == "," and decimal == "comma":
        return None
    if csv_format.delimiter == ";" and decimal is None:  # points may be thousands separators
        point_values, comma_values = (
            parse_numbers(fields, mark).values.reshape(-1, csv_format.column_count)
            for mark in ("point", "comma")
        )
        parses_both_ways = (np.isnan(point_values) == np.isnan(comma_values)).all(axis=0)
        is_ambiguous = (abs(point_values) < abs(comma_values)) & parses_both_ways
        if is_ambiguous.any():
            row, column = np.argwhere(is_ambiguous)[0]
            message = f"the number {rows[row].fields[column]!r} is ambiguous: {DECIMAL_ADVICE}"
            raise head.make_error(rows[row].start, message)
    return decimal


def _classify_columns(csv_format: CsvFormat, rows: list[_CsvRow]) -> None:
    """Set the sets of column indices in `csv_format` from the sample `rows`."""
    fields = flatten_rows(rows, csv_format.column_count)

    def find_columns_with_any(mask: np.ndarray) -> set[int]:
        return set(np.flatnonzero(mask.reshape(-1, csv_format.column_count).any(axis=0)).tolist())

    is_parsed = parse_numbers(fields, csv_format.decimal).is_valid
    is_plain = to_numpy(is_number(fields, csv_format.decimal or "point"))
    all_columns = set(range(csv_format.column_count))
    csv_format.text_columns = find_columns_with_any(~is_parsed)
    csv_format.plain_number_columns = all_columns - find_columns_with_any(~is_plain)
    csv_format.unconvertible_columns = find_columns_with_any(~is_plain & ~is_missing_number(fields))
