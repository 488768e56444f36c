"""The forms of the `quantile` option. Importing this module does not import NumPy."""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from itertools import pairwise
from typing import Any

from hpcembed.runtime.errors import InputError
from hpcembed.runtime.option_values import convert_value


def parse_quantiles(value: Any) -> list[float]:
    """Return the quantiles in a number, a sequence of numbers or comma-separated text."""
    is_sequence = isinstance(value, Iterable) and not isinstance(value, bytes | Mapping | Set)
    items = [value]
    if isinstance(value, str):
        with suppress(ValueError):  # `convert_value` rejects the text
            items = list(map(float, value.split(",")))
    elif is_sequence and getattr(value, "ndim", None) != 0:
        items = list(value) or items
    quantiles = [convert_value("quantile", item, float) for item in items]
    for quantile in quantiles:
        if not 0 < quantile < 1:
            bound = "above 0" if quantile <= 0 else "below 1"
            raise InputError(f"quantile must be {bound}, not {quantile}")
    # Sorting them here would give the columns of the predictions another order than the caller's.
    if any(lower >= upper for lower, upper in pairwise(quantiles)):
        raise InputError(f"quantile must be in ascending order without repeats, not {quantiles}")
    return quantiles


def format_quantiles(value: Any) -> float | str:
    """Return the stored form of the option: a number, or comma-separated text for several."""
    quantiles = parse_quantiles(value)
    return quantiles[0] if len(quantiles) == 1 else ",".join(map(str, quantiles))
