"""The options of sampling, and the parsing of its sizes."""

import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral
from typing import Any, Literal, get_args

from hpcembed.readers.options import TextOptions
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import Options, declare_option

MAX_POPULATION = 2**62
MAX_SEED = 2**63 - 1
_POWER_PATTERN = r"\s*(\d{1,19})\s*(?:\*\*|\^)\s*(\d{1,3})\s*"
_IndexDtype = Literal["int64", "int32", "uint32"]


def _serialize_numpy_type(value: Any) -> str | None:
    """Return the name of a supported NumPy scalar type, without importing NumPy."""
    is_numpy_type = isinstance(value, type) and value.__module__ == "numpy"
    return value.__name__ if is_numpy_type and value.__name__ in get_args(_IndexDtype) else None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SamplingOptions(Options):
    """The options that samples of indices and of lines have in common."""

    seed: int | None = declare_option(  # type: ignore[assignment]
        None,
        "Seed that determines the sample. By default, a new seed is drawn and logged.",
        minimum=0,
        maximum=MAX_SEED,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LineSampleOptions(SamplingOptions, TextOptions):
    """The options for sampling lines."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SampleOptions(SamplingOptions):
    """The options for sampling indices."""

    dtype: _IndexDtype = declare_option(
        "int64",
        "Integer type of the indices. It must be able to represent population - 1.",
        serialize=_serialize_numpy_type,
    )


def parse_count(name: str, value: object) -> int:
    """Return the parameter `name` from a number, or from text such as 1e9, 2**50 or 2^50."""
    number = _parse_number(value)
    if number is None or not 0 <= number <= MAX_POPULATION or number != int(number):
        raise InputError(f"{name} must be an integer from 0 to 2**62, not {value!r:.60}")
    return int(number)


def _parse_number(value: object) -> int | Decimal | None:
    """Return the exact value of a finite number or of its text, or None for anything else."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if power := re.fullmatch(_POWER_PATTERN, str(value)):
        return int(power[1]) ** int(power[2])
    try:
        number = Decimal(value if isinstance(value, float) else str(value))
    except ArithmeticError:
        return None
    return number if number.is_finite() else None
