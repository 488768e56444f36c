"""Conversion of an option's value from the types that callers pass to the type that a run uses."""

import os
import sys
from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from hpcembed.runtime.errors import InputError

_MAX_INTEGER = 2**63 - 1  # `/params` stores int64


def convert_value(name: str, value: Any, flag_type: Any) -> Any:
    """Return `value` as a built-in of type `flag_type`. Raise InputError if that would alter it."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # a NumPy or CuPy scalar
        value = value.item()
    if get_origin(flag_type) is Literal:
        choices = {str(choice): choice for choice in get_args(flag_type)}
        text = str(int(value) if _is_integer(value) else value)
        if text in choices:
            return choices[text]
        expected = "one of " + ", ".join(choices)
    elif flag_type == Path | None:
        return convert_path(name, value)
    elif flag_type in (str, str | None, list[str] | None):
        if isinstance(value, str | os.PathLike) and os.fspath(value):
            return str(os.fspath(value))
        expected = "a non-empty string"
    elif flag_type in (bool, bool | None):
        if isinstance(value, Real) and value in (False, True):
            return bool(value)
        expected = "True or False"
    elif flag_type in (int, int | None):
        if _is_integer(value) and abs(value) <= _MAX_INTEGER:
            return int(value)
        expected = f"at most {_MAX_INTEGER} in magnitude" if _is_integer(value) else "an integer"
    else:
        if _is_finite_number(value):
            is_int64 = isinstance(value, Integral) and abs(int(value)) <= _MAX_INTEGER
            return int(value) if is_int64 else float(value)
        expected = "a finite number"
    raise InputError(f"{name} must be {expected}, not {value!r:.200}")


def convert_path(name: str, value: Any) -> str:
    """Return the path in the parameter `name` as a string. Raise InputError if it is not a path."""
    if not (isinstance(value, str | os.PathLike) and os.fspath(value)):
        raise InputError(f"{name} must be a path, not {value!r:.200}")
    return str(os.fspath(value))


def join_names(name: str, value: Any) -> str | None:
    """Return a string, or a sequence of names or indices, as comma-separated text.

    An empty value gives None.
    """
    is_ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
    items = list(value) if is_ordered and getattr(value, "ndim", None) != 0 else [value]
    if not all(isinstance(item, str) or (is_ordered and _is_integer(item)) for item in items):
        raise InputError(f"{name} must be a comma-separated string or a list, not {value!r:.200}")
    return ",".join(item if isinstance(item, str) else str(int(item)) for item in items) or None


def _is_finite_number(value: Any) -> bool:
    # math.isfinite overflows on an integer beyond the range of float.
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and abs(value) <= sys.float_info.max


def _is_integer(value: Any) -> bool:
    return _is_finite_number(value) and value == int(value)
