"""The forms of the `metric` option. Importing this module does not import NumPy."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from hpcembed.runtime.errors import InputError
from hpcembed.runtime.option_values import join_names

# A function of (y, predictions) that returns a number, or a scorer of scikit-learn.
type MetricFunction = Callable[..., Any]

# The stored option has a function's name with this suffix, which no built-in metric has.
FUNCTION_SUFFIX = "()"


def parse_metric_option(metric: Any) -> str | tuple[str | MetricFunction, ...] | None:
    """Return comma-separated names or, if `metric` includes a function, a tuple of its items."""
    items = tuple(metric) if isinstance(metric, list | tuple) else (metric,)
    if not any(map(callable, items)):
        return join_names("metric", metric)
    for item in items:
        if not (callable(item) or isinstance(item, str)):
            raise InputError(f"metric must list names and functions, not {item!r:.200}")
    return items


def serialize_metric_option(metric: str | tuple[str | MetricFunction, ...]) -> str | None:
    """Return the stored text of a parsed option that includes a function, or else None."""
    if isinstance(metric, str):
        return None
    return ",".join(
        item if isinstance(item, str) else get_function_name(item) + FUNCTION_SUFFIX
        for item in metric
    )


def split_metric_option(metric: Any) -> list[str | MetricFunction]:
    """Return the functions and the single names in a parsed or stored option, in order."""
    entries: list[str | MetricFunction] = []
    for item in metric if isinstance(metric, tuple) else [metric or ""]:
        entries += item.replace(",", " ").split() if isinstance(item, str) else [item]
    return entries


def is_scorer(function: MetricFunction) -> bool:
    """Return whether `function` is a result of scikit-learn's `make_scorer` or `get_scorer`."""
    return hasattr(function, "_score_func")  # scikit-learn has no public class for scorers


def unwrap_function(function: Any) -> MetricFunction:
    """Return the function inside any scorer and `functools.partial`."""
    function = function._score_func if is_scorer(function) else function
    return unwrap_function(function.func) if isinstance(function, partial) else function


def get_function_name(function: Any) -> str:
    """Return the name of a function's scores, which is also valid for an HDF5 dataset."""
    inner_function = unwrap_function(function)
    name = getattr(inner_function, "__name__", type(inner_function).__name__)
    prefix = "neg_" if is_scorer(function) and function._sign < 0 else ""
    return prefix + ("_".join(re.findall(r"\w+", name)) or "function")
