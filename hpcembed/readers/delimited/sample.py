"""The input of header detection: the first rows of a file, and the caller's hints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcembed.readers.delimited.dialect import find_modal_field_count
from hpcembed.readers.values import (
    is_number,
    to_numpy,
)


@dataclass(frozen=True)
class SampleRow:
    """One of the first non-blank rows of a file."""

    fields: list[str]
    is_quoted: bool = False  # whether its first field is in quotes
    is_indented: bool = False  # whether its line starts with whitespace

    def __len__(self) -> int:
        return len(self.fields)

    @property
    def nonempty_fields(self) -> list[str]:
        return list(filter(None, self.fields))


class NameMatch(NamedTuple):
    """How well a row matches the known column names."""

    name_count: int
    is_conclusive: bool = False  # whether data is very unlikely to contain those names


@dataclass(frozen=True, kw_only=True)
class HeaderHints:
    """What the caller knows about a file before its header is detected."""

    # Names or indices of columns that the file is expected to have.
    column_names: frozenset[str] = frozenset()
    # Recognizes conventional names. If set, they are searched for instead of `column_names`.
    name_matcher: Callable[[list[str]], NameMatch] | None = None
    # The columns that must be numeric. None infers them from the body.
    numeric_columns: tuple[int, ...] | None = None
    # The number of leading columns that contain identifiers from one namespace, such as nodes.
    key_column_count: int = 0
    # Whether dates and missing values may occur in numeric columns.
    allows_dates_and_missing: bool = False
    # Whether all body rows have the same number of fields.
    is_rectangular: bool = False
    # Whether a first row that consists of text is a header, in the absence of other evidence.
    expects_header: bool = False
    # The number of leading rows that are searched for a header or skipped as a preamble.
    search_row_count: int = 1


def flatten_rows(rows: Sequence[SampleRow], field_count: int) -> pa.Array:
    """Return the fields of the rows that have `field_count` of them, in row-major order."""
    fields = [field for row in rows if len(row) == field_count for field in row.fields]
    return pa.array(fields, pa.string())


def find_field_count(rows: Sequence[SampleRow]) -> int:
    return find_modal_field_count([row.fields for row in rows])


def is_index(name: str) -> bool:
    return name.lstrip("-").isdecimal()


def is_number_field(fields: list[str]) -> np.ndarray:
    return to_numpy(is_number(pa.array(fields, pa.string())))
