"""Parsing of dates and times in common formats to Unix timestamps."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcembed.readers.values import ParsedValues, is_missing_number, match_pattern, to_numpy

DATE_ORDERS = {"day-first": "%d %m", "month-first": "%m %d"}
DOTTED_TIME_ORDER = "time"  # replaces a date order if 10.03.04 is hours, minutes and seconds
SECONDS_PER_DAY = 86_400

_MONTH_PATTERN = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)"
)
_YEAR_PATTERN = r"(?:\d\d)?\d\d"
_DATE_PATTERN = (
    rf"(?P<year_first>\d{{4}}(?:-\d\d|[-/.](?:\d\d?|{_MONTH_PATTERN})[-/.]\d\d?))"
    rf"|(?P<year_last>(?:\d\d?[-/.] ?\d\d?[-/.] ?|\d\d?[-/. ]*{_MONTH_PATTERN}[-/., ]*"
    rf"|{_MONTH_PATTERN}[-. ]+\d\d?[-, ]+){_YEAR_PATTERN}|(?:{_MONTH_PATTERN}[- ]|\d\d/)\d{{4}})"
)
_HOURS_PATTERN = r"[01]?\d|2[0-4]"
_TIME_PATTERN = (
    rf"(?P<hours>{_HOURS_PATTERN})[:.](?P<minutes>[0-5]\d)"
    r"(?:[:.](?P<seconds>[0-6]\d(?:\.\d+)?))?"
    r" ?(?P<am_pm>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<zone_hours>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?"
)
_DOTTED_TIME_PATTERN = rf"(?:{_HOURS_PATTERN})\.[0-5]\d\.[0-5]\d(?: ?[ap]m)?"
_WEEKDAY_PATTERN = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATETIME_PATTERN = (
    f"(?i)^(?:(?:{_WEEKDAY_PATTERN})?(?:{_DATE_PATTERN})(?:$|t|,? +))?(?:{_TIME_PATTERN})?$"
)
# Without a date, 18.30 is a number, 10.20.30.40 is an address, and 18:30.05 has no hours.
_NOT_A_TIME_PATTERN = r"^\d\d?(?:\.\d\d(?:$|[^./-]|-\d\d:|\.\d\d\.)|:\d\d\.)"


def is_date_like(strings: pa.Array) -> np.ndarray:
    """Return a mask of the strings that are empty or formatted as a date, a time or both."""
    strings = pc.utf8_trim_whitespace(strings)
    return match_pattern(strings, _DATETIME_PATTERN) & ~match_pattern(strings, _NOT_A_TIME_PATTERN)


def is_dotted_time(strings: pa.Array) -> np.ndarray:
    """Return a mask of the times such as 18.00.00, some of which are also valid dates."""
    return match_pattern(strings, rf"(?i)^\s*{_DOTTED_TIME_PATTERN}\s*$")


def parse_timestamps(strings: pa.Array, date_order: str) -> ParsedValues:
    """Parse `strings` to seconds since the Unix epoch.

    `date_order` is a key of `DATE_ORDERS`, or `DOTTED_TIME_ORDER`. The time zone defaults to UTC,
    and the date to 1970-01-01.
    """
    is_missing = is_missing_number(strings)
    strings = pc.if_else(is_missing, None, pc.utf8_trim_whitespace(strings))
    if date_order == DOTTED_TIME_ORDER:
        strings = pc.replace_substring_regex(strings, r"^(\d\d?)\.(\d\d)\.", r"\1:\2:")
        date_order = "day-first"
    for dtype in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):  # Arrow parses ISO 8601 directly.
            microseconds = strings.cast(dtype).cast(pa.int64()).cast(pa.float64(), safe=False)
            is_valid = is_missing | is_date_like(strings.fill_null(""))
            return ParsedValues(to_numpy(microseconds) / 1e6, is_valid)

    matches = pc.extract_regex(pc.utf8_lower(strings), _DATETIME_PATTERN)
    groups = dict(zip((field.name for field in matches.type), matches.flatten(), strict=True))
    year_last_formats = [
        f"{day_and_month} {year}"
        for day_and_month in (DATE_ORDERS[date_order], "%d %b", "%b %d")
        for year in ("%y", "%Y")
    ]
    seconds = (
        _parse_dates(groups["year_first"], ["%Y %m %d", "%Y %b %d"], ["%Y %m"])
        + _parse_dates(groups["year_last"], year_last_formats, ["%b %Y", "%m %Y"])
        + _parse_time_of_day(groups)
    )
    seconds[match_pattern(strings.fill_null(""), _NOT_A_TIME_PATTERN)] = np.nan
    return ParsedValues(seconds, is_missing | ~np.isnan(seconds))


def _parse_dates(dates: pa.Array, day_formats: list[str], month_formats: list[str]) -> np.ndarray:
    """Return each date's timestamp at midnight: 0 for an empty string, NaN for an invalid date.

    `day_formats` apply to dates with three components, and `month_formats` to the others.
    """
    # Abbreviate month names, and separate the components by single spaces.
    dates = pc.replace_substring_regex(dates, "([a-z]{3})[a-z]*", r" \1 ")
    dates = pc.ascii_ltrim(pc.replace_substring_regex(dates, "[-/., ]+", " "), " ")

    def parse_with(formats: list[str]) -> pa.Array:
        return pc.coalesce(*(_parse_with_format(dates, date_format) for date_format in formats))

    # Without this check, a day format would parse "2020 13" as January 3.
    has_day = pc.equal(pc.count_substring(dates, " "), 2)
    timestamps = pc.if_else(has_day, parse_with(day_formats), parse_with(month_formats))
    seconds = pc.if_else(pc.equal(dates, ""), 0, timestamps.cast(pa.int64()))
    return to_numpy(seconds.cast(pa.float64()))


def _parse_with_format(dates: pa.Array, date_format: str) -> pa.Array:
    """Return the timestamps of `dates`, with null for a mismatch or a day that does not exist."""
    timestamps = pc.strptime(dates, date_format, "s", error_is_null=True)
    if "%d" not in date_format or timestamps.null_count == len(timestamps):
        return timestamps
    # pyarrow 25 carries a day such as February 30 into the first three days of the next month.
    is_early_day = pc.less_equal(pc.day(timestamps), 3).fill_null(False)
    late_day_pattern = rf"^(?:\S+ ){{{date_format.split().index('%d')}}}(?:29|3[01])\b"
    is_carried = pc.match_substring_regex(dates.filter(is_early_day), late_day_pattern)
    return pc.if_else(
        pc.replace_with_mask(is_early_day, is_early_day, is_carried), None, timestamps
    )


def _parse_time_of_day(groups: dict[str, pa.Array]) -> np.ndarray:
    """Return the seconds since midnight UTC from the capture groups of `_TIME_PATTERN`."""

    def parse_group(name: str) -> np.ndarray:
        digits = pc.if_else(pc.equal(groups[name], ""), "0", groups[name])
        return to_numpy(digits.cast(pa.float64()))

    am_pm = to_numpy(groups["am_pm"])
    zone_hours = parse_group("zone_hours")
    hours = parse_group("hours")
    hours = np.where(am_pm == "", hours, hours % 12 + 12 * (am_pm == "pm")) - zone_hours
    minutes = parse_group("minutes") - np.copysign(parse_group("zone_minutes"), zone_hours)
    return 3600 * hours + 60 * minutes + parse_group("seconds")
