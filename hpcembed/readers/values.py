"""Parsing and classification of field values: numbers, strings and missing values.

Predicates take an Arrow string array and return a boolean mask with one element per string.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# These may also be labels, such as NA for Namibia. The least likely label comes first.
AMBIGUOUS_TOKENS = ["NULL", "null", "N/A", "n/a", "NA", "?", "NAN", "None"]
MISSING_TOKENS = ["", "#N/A", "NaN", "nan", "<NA>", "#NA", "#NV", r"\N", "NaT", *AMBIGUOUS_TOKENS]
# These are matched case-insensitively, and only in numeric and date columns, because the
# additional tokens can be valid categories.
MISSING_NUMBER_TOKENS = sorted(
    {*map(str.lower, MISSING_TOKENS), "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "n.a.", "-nan"}
    | {"#div/0!", "#null!", "#num!", "#value!"}
)
DECIMAL_MARKS = {"point": ".", "comma": ","}
DECIMAL_ADVICE = "pass --decimal point or --decimal comma"

_BOOLEAN_DIGITS = {"true": "1", "false": "0"}
_NUMBER_PATTERN = r"^[+-]?((\d+[.]?\d*|[.]\d+)(e[+-]?\d+)?|inf|infinity)$"
_NUMBER_LIKE_PATTERN = (
    r"^(\PL*\d\PL*$"  # at least one digit and no letters
    r"|\d{4}-\d\d-\d\dT"  # an ISO 8601 timestamp
    r"|.{0,20}\d\d:\d\d:\d\d.{0,10}$"  # any other timestamp
    r"|[+-]?\d[\d,.]*e[+-]?\d+$)"  # scientific notation
)
_THOUSANDS_SEPARATORS = (
    " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
)


class ParsedValues(NamedTuple):
    """The result of parsing an array of strings."""

    values: np.ndarray  # float64; NaN where the string is missing or invalid
    is_valid: np.ndarray  # true where the string was parsed or is a missing-value token


def parse_numbers(strings: pa.Array, decimal: str | None) -> ParsedValues:
    """Parse `strings` as numbers, with true and false as 1 and 0.

    `decimal` is "point", "comma" or None if unknown. Thousands separators are accepted only if it
    is known.
    """
    strings = pc.utf8_trim_whitespace(strings.fill_null(""))
    if decimal != "comma":
        with suppress(pa.ArrowInvalid):
            return ParsedValues(to_numpy(strings.cast(pa.float64())), np.ones(len(strings), bool))
    strings = pc.replace_substring(pc.utf8_lower(strings), "\N{MINUS SIGN}", "-")
    is_missing = is_in(strings, MISSING_NUMBER_TOKENS)
    if decimal:
        strings = _remove_thousands_separators(strings, decimal)
    if decimal == "comma":
        # A remaining point is not a thousands separator, so make its string unparsable.
        strings = pc.replace_substring(strings, ".", "invalid")
        strings = pc.replace_substring(strings, ",", ".")
    for literal, digit in _BOOLEAN_DIGITS.items():
        strings = pc.if_else(pc.equal(strings, literal), digit, strings)
    numbers = pc.if_else(is_number(strings), strings, None).cast(pa.float64())
    return ParsedValues(to_numpy(numbers), is_missing | to_numpy(numbers.is_valid()))


def _remove_thousands_separators(strings: pa.Array, decimal: str) -> pa.Array:
    """Remove the separators from the strings whose digits are grouped in threes."""
    other_mark = "," if decimal == "point" else "."
    separator = f"[{_THOUSANDS_SEPARATORS}{other_mark}]"
    pattern = rf"^[+-]?[1-9]\d?\d?({separator}\d\d\d)+([{DECIMAL_MARKS[decimal]}]\d*)?$"
    is_grouped = pc.match_substring_regex(strings, pattern)
    if not is_grouped.true_count:
        return strings
    return pc.if_else(is_grouped, pc.replace_substring_regex(strings, separator, ""), strings)


def detect_decimal_mark(sample: pa.Array, column_count: int = 1) -> str | None:
    """Return the decimal mark that a column of `sample` requires, unless one requires the other.

    `sample` contains the fields of some rows in row-major order.
    """
    parses_with_point, parses_with_comma = (
        parse_numbers(sample, decimal).is_valid.reshape(-1, column_count).all(axis=0)
        for decimal in DECIMAL_MARKS
    )
    requires_point = (parses_with_point & ~parses_with_comma).any()
    requires_comma = (parses_with_comma & ~parses_with_point).any()
    if requires_point == requires_comma:
        return None
    return "point" if requires_point else "comma"


def is_number(strings: pa.Array, decimal: str = "point") -> pa.Array:
    """Return an Arrow mask of the numeric literals that have no thousands separators."""
    pattern = _NUMBER_PATTERN.replace(".", DECIMAL_MARKS[decimal])
    return pc.match_substring_regex(strings, pattern, ignore_case=True)


def is_number_like(strings: pa.Array) -> np.ndarray:
    """Match numbers and similar strings that make poor categories, such as 1,5, $12 or a date."""
    return to_numpy(pc.match_substring_regex(strings, _NUMBER_LIKE_PATTERN, ignore_case=True))


def select_label_tokens(row_counts: Mapping[str, int], missing_values: Sequence[str]) -> list[str]:
    """Return the `AMBIGUOUS_TOKENS` that are labels in a text column, given its tokens' counts.

    `missing_values` are the tokens that may denote a missing value in the column's format, in the
    order of `MISSING_TOKENS`. A program writes only one of them, so the others are labels.
    """
    marker = next(filter(row_counts.get, missing_values), None)
    # A single question mark was typed in place of a value.
    return [
        token
        for token in AMBIGUOUS_TOKENS
        if token != marker and row_counts.get(token, 0) > (token == "?")
    ]


def is_missing_number(strings: pa.Array) -> np.ndarray:
    """Match the strings that denote a missing value in a numeric or date column."""
    return is_in(pc.utf8_lower(pc.utf8_trim_whitespace(strings)), MISSING_NUMBER_TOKENS)


def match_pattern(strings: pa.Array, pattern: str) -> np.ndarray:
    """Match the strings that contain the regular expression `pattern`."""
    return to_numpy(pc.match_substring_regex(strings, pattern))


def is_in(strings: pa.Array, tokens: Sequence[str]) -> np.ndarray:
    """Match the strings that equal one of `tokens`."""
    return to_numpy(pc.is_in(strings, pa.array(tokens, strings.type)))


def is_numeric_type(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype)


def cast_to_strings(array: pa.Array) -> pa.Array:
    """Cast `array` to large strings, with integral floats as integers and timestamps in UTC."""
    if pa.types.is_float16(array.type):  # Arrow has no floor kernel for float16.
        array = array.cast(pa.float32())
    if pa.types.is_floating(array.type):
        # A direct cast would format large integers with an exponent.
        is_int64 = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), 2.0**63))
        integer_strings = array.cast(pa.int64(), safe=False).cast(pa.large_string())
        return pc.if_else(is_int64, integer_strings, array.cast(pa.large_string()))
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp(array.type.unit))
    return array.cast(pa.large_string())


def normalize_spaces(strings: pa.Array) -> pa.Array:
    """Replace no-break spaces, which are common in text copied from web pages, with spaces."""
    return pc.replace_substring(strings, "\N{NO-BREAK SPACE}", " ")


def normalize_class_label(label: object) -> str:
    """Return the canonical form by which a class label is matched if there is no exact match.

    Programs write the same boolean as true, TRUE or 1. The labels of UCI test files end in a full
    stop, and those of the training files do not.
    """
    string = str(label).removesuffix(".0").removesuffix(".")
    return _BOOLEAN_DIGITS.get(string.lower(), string)


def to_numpy(array: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert `array` to NumPy, copying it if necessary."""
    return array.to_numpy(zero_copy_only=False)
