"""Numbers such as 1.234 in a semicolon-separated file whose first rows have no decimal mark.

In such a file the point may be a thousands separator, so the later rows must decide.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcembed.readers.files.chunks import ByteRange, read_chunks

AMBIGUOUS_NUMBER_PATTERN = r"^\s*[+-]?[1-9]\d?\d?\.\d{3}\s*$"

_FIELD_START = r'(?:^|[;\r\n])[ "]*[+-]?'
_FIELD_END = r'[ "]*(?:[;\r\n]|$)'
_POINT_NUMBER = rf"{_FIELD_START}\d*\.\d+{_FIELD_END}"
# The digits around the mark rule out a thousands separator, or the points group thousands.
_CONCLUSIVE_NUMBER = (
    _FIELD_START
    + r"(?:(?P<point>\d*\.(?:\d\d?|\d{4,})|(?:0|\d{4,})\.\d+)"
    + r"|\d*,(?:\d\d?|\d{4,})|(?:0|\d{4,}),\d+|[1-9]\d?\d?(?:\.\d{3})+(?:\.\d{3}|,\d+))"
    + _FIELD_END
)


@dataclass
class DeferredDecimalMark:
    """The decimal mark of a file, which is searched for only if a number depends on it."""

    body: ByteRange

    @cached_property
    def mark(self) -> str | None:
        """Either "point" or "comma", or None if no number in the file decides."""
        marks = (find_decimal_mark(chunk.data) for chunk in read_chunks(self.body))
        return next(filter(None, marks), None)


def find_decimal_mark(data: bytes) -> str | None:
    """Return the mark of the first number in the rows `data` that has only one reading."""
    match = pc.extract_regex(pa.array([data]), _CONCLUSIVE_NUMBER)[0].as_py()
    return match and ("point" if match["point"] else "comma")


def has_number_with_point(data: bytes) -> bool:
    """Return whether any field in the rows `data` consists of digits and one point."""
    if b"." not in data:
        return False
    # The regular expression is slow, so first rule out the points in text and in 31.01.2024.
    codes = np.frombuffer(data, np.uint8)
    points = np.flatnonzero(codes == ord("."))
    is_candidate, has_second_digit = (
        codes.take(points + offset, mode="clip") - ord("0") < 10 for offset in (1, 2)
    )
    is_in_date = (np.diff(points) == 3) & (is_candidate & has_second_digit)[:-1]
    is_candidate[1:] &= ~is_in_date
    is_candidate[:-1] &= ~is_in_date
    if not is_candidate.any():
        return False
    return pc.match_substring_regex(pa.array([data]), _POINT_NUMBER)[0].as_py()
