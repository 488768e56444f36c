"""Delimiter detection for all delimited text: tables, edge lists and small lists.

`detect_delimiter` masks quoted fields, scores each candidate by how consistently it splits the
sample, and selects the best one unless the fields turn out to be separated by whitespace.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcembed.readers.dates import is_date_like
from hpcembed.readers.values import is_number, parse_numbers

WHITESPACE = " "  # as a delimiter: any number of spaces, and in a list also of tabs
MAX_SAMPLE_ROWS = 300

_QUOTED_FIELD = re.compile(r'(?<![^\s,;|])"(?:[^"]++|"")*+"(?![^\s,;|])')
_DELIMITER_OR_WHITESPACE = re.compile(r"[\s,;|]")
_WHITESPACE_EXCEPT_TAB = re.compile(r"[^\S\t]")
_NAMES_WITH_BARS = re.compile(r"\S+\|\S+ +\S+\|\S")  # gi|12 gi|34
_WEIGHT_WITH_DECIMAL_COMMA = re.compile(r"[^,\s]+ +[^,\s]+ +\d+(,\d+)?")  # a b 0,5


@dataclass(frozen=True, kw_only=True)
class DialectHints:
    """What the caller knows about a file before its delimiter is detected."""

    candidates: str  # in order of preference, which breaks ties
    default: str  # the delimiter if no candidate splits the sample
    is_rectangular: bool  # whether all rows have the same number of fields


class _Score(NamedTuple):
    """The evidence for a candidate delimiter. Scores compare lexicographically."""

    support: int  # zero if the candidate is ruled out
    value_fraction: float = 0.0
    field_count: int = 0


def detect_delimiter(text: str, hints: DialectHints) -> str:
    """Return the delimiter of `text`, which consists of the first lines of a file."""
    lines = _split_masked_lines(text, _DELIMITER_OR_WHITESPACE)
    if not lines:
        return hints.default
    scores = {
        candidate: _score_candidate(candidate, lines[:MAX_SAMPLE_ROWS], hints)
        for candidate in hints.candidates
    }
    best = max(scores, key=scores.__getitem__)
    delimiter = best if scores[best].support else hints.default
    if _is_whitespace_separated(lines, delimiter, hints):
        return WHITESPACE
    if hints.is_rectangular and _has_quoted_delimiter_between_spaces(text, lines, delimiter):
        return WHITESPACE
    return delimiter


def find_modal_field_count(rows: Sequence[Sequence[str]]) -> int:
    """Return the most frequent row length. The later row wins a tie, as a preamble comes first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def is_value(fields: pa.Array) -> np.ndarray:
    """Return whether each field is a number, a date or a missing value, as opposed to text."""
    is_point_number = parse_numbers(fields, "point").is_valid
    is_comma_number = parse_numbers(fields, "comma").is_valid
    return is_point_number | is_comma_number | is_date_like(fields)


def _split_masked_lines(text: str, masked_characters: re.Pattern[str]) -> list[str]:
    """Return the non-blank lines of `text`, without `masked_characters` in their quoted fields."""
    masked_text = _QUOTED_FIELD.sub(lambda match: masked_characters.sub("", match[0]), text)
    return [line for line in re.split(r"[\r\n]", masked_text) if line.strip()]


def _score_candidate(candidate: str, lines: list[str], hints: DialectHints) -> _Score:
    if not hints.is_rectangular:
        # Field counts that may vary are no evidence, so all candidates in most lines are tied.
        return _Score(support=int(2 * sum(candidate in line for line in lines) > len(lines)))
    unclosed_quote = re.compile(rf'(^|{re.escape(candidate)}) *"[^"]*$')
    rows = []
    for line in lines:
        if candidate in line:
            rows.append(line.split(candidate))
        if '"' in line and unclosed_quote.search(line):
            break  # with this candidate, the remaining lines would be inside one field
    if not rows:
        return _Score(support=0)
    field_count = find_modal_field_count(rows)
    consistent_rows = [row for row in rows if len(row) == field_count]
    # Both candidates split 1,5;2,5 consistently, but only the semicolon leaves numbers.
    last_row = [field.strip().strip('"') for field in consistent_rows[-1]]
    value_fraction = is_value(pa.array(last_row)).mean()
    return _Score(len(consistent_rows), value_fraction, field_count)


def _is_whitespace_separated(lines: list[str], delimiter: str, hints: DialectHints) -> bool:
    """Return whether whitespace separates the fields, although `delimiter` scores best.

    Whitespace is not scored like the other candidates, because text fields contain spaces.
    """
    if hints.is_rectangular:  # the last row is representative, and is not a preamble or a header
        tokens = [token for token in lines[-1].rstrip().split(" ") if token]
        return len(tokens) > 1 and _are_numbers(tokens)
    match delimiter:
        case "\t":  # between numbers, tabs and spaces are often mixed
            text = "\t".join(lines)
            return " " in text and _are_numbers(text.split())
        case "|":
            return all(map(_NAMES_WITH_BARS.match, lines))
        case ",":  # the first line may be a header
            return all(map(_WEIGHT_WITH_DECIMAL_COMMA.fullmatch, lines[1:] or lines))
    return False


def _has_quoted_delimiter_between_spaces(text: str, lines: list[str], delimiter: str) -> bool:
    """Return whether a row that only spaces can split has a candidate delimiter in quotes.

    Such quotes enclose a field only if spaces separate the fields. `lines` are the masked lines.
    """
    field_count = len(lines[-1].split())
    if field_count < 2 or delimiter in lines[-1]:
        return False
    lines_with_delimiters = _split_masked_lines(text, _WHITESPACE_EXCEPT_TAB)
    return any(
        line != line_with_delimiters and delimiter not in line and len(line.split()) == field_count
        for line, line_with_delimiters in zip(lines, lines_with_delimiters, strict=True)
    )


def _are_numbers(tokens: list[str]) -> bool:
    return is_number(pa.array(tokens)).false_count == 0
