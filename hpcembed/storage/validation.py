"""Validation of a file's datasets and parameters against a declared layout."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import FilePath

TEXT = "text"  # the type name of strings, next to NumPy's names
_ELEMENTS_PER_BLOCK = 1 << 20
# Tools that have no boolean type write 0 or 1.
_ACCEPTED_PARAM_TYPES: dict[type, Any] = {float: int | float, bool: int}


class DamagedFileError(InputError):
    """The contents of a file contradict docs/files.md."""

    def __init__(self, message: str, path: FilePath | None = None) -> None:
        super().__init__(f"{path} is damaged: {message}" if path else message)


class DatasetHeader(NamedTuple):
    """What is known about a dataset without reading it."""

    type_name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class DatasetSpec:
    """The type, shape and values that a dataset may have."""

    # Numbers of another type are converted to the first one, if that keeps their values.
    types: tuple[str, ...]
    # Each size is fixed, free (None), or a name: all sizes of one name in a file must be equal. A *
    # in a name stands for the dataset's group.
    shape: tuple[int | str | None, ...]
    is_required: bool = False
    requires: tuple[str, ...] = ()  # the other datasets that must then exist, with * as above
    min_rank: int | None = None  # the sizes after this many may be absent
    min_size: int = 0  # of the last axis
    minimum: float = -math.inf
    maximum: float = math.inf
    allows_infinity: bool = False
    allows_nan: bool = False
    index_of: str | None = None  # the name of the size that the values are indices into
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class ParamSpec:
    """The type and values that an attribute of `/params` may have."""

    type: type
    is_required: bool = False
    minimum: float | str = -math.inf  # a number, or the name of a size
    maximum: float | str = math.inf
    allows_text: bool = False  # in place of a number; the reader of the parameter then checks it
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """The contents of a kind of file. Datasets and parameters that it omits are not checked."""

    datasets: dict[str, DatasetSpec] = field(default_factory=dict)  # by path or glob pattern
    params: dict[str, ParamSpec] = field(default_factory=dict)
    requires_checksums: bool = False  # for a file that users have no reason to edit

    def __or__(self, other: "Layout") -> "Layout":
        return Layout(
            self.datasets | other.datasets,
            self.params | other.params,
            self.requires_checksums or other.requires_checksums,
        )

    def find_spec(self, name: str) -> DatasetSpec | None:
        """Return the spec of the dataset `name`, or else that of the first matching pattern."""
        matches = (spec for pattern, spec in self.datasets.items() if fnmatchcase(name, pattern))
        return self.datasets.get(name) or next(matches, None)


def check_params(layout: Layout, params: dict[str, Any], sizes: dict[str, int]) -> None:
    """Check `/params`, given the `sizes` from `check_headers`."""
    for name, spec in layout.params.items():
        if name not in params:
            if spec.is_required:
                raise DamagedFileError(f"/params has no attribute {name!r}")
            continue
        value = params[name]
        if spec.allows_text and isinstance(value, str):
            continue
        minimum = sizes.get(spec.minimum, 0) if isinstance(spec.minimum, str) else spec.minimum
        maximum = (
            sizes.get(spec.maximum, math.inf) if isinstance(spec.maximum, str) else spec.maximum
        )
        if not isinstance(value, _ACCEPTED_PARAM_TYPES.get(spec.type, spec.type)):
            expected = f"of type {spec.type.__name__}"
        elif spec.choices and value not in spec.choices:
            expected = f"one of {', '.join(spec.choices)}"
        elif spec.type is not str and not minimum <= value <= maximum:
            expected = f"in [{minimum}, {maximum}]"
        else:
            continue
        raise DamagedFileError(f"/params has {name}={value!r:.60}, which must be {expected}")


def check_headers(layout: Layout, headers: dict[str, DatasetHeader]) -> dict[str, int]:
    """Check the presence, type and shape of every dataset, and return the named sizes."""
    for name, required_spec in layout.datasets.items():
        if required_spec.is_required and name not in headers:
            raise DamagedFileError(f"/{name} is missing")
    sizes: dict[str, int] = {}
    size_sources: dict[str, str] = {}
    for name, (type_name, shape) in headers.items():
        if not (spec := layout.find_spec(name)):
            continue
        group = str(PurePosixPath(name).parent)
        for required_name in (pattern.replace("*", group) for pattern in spec.requires):
            if required_name not in headers:
                raise DamagedFileError(f"/{name} requires /{required_name}, which is missing")
        is_convertible = spec.types[0] != TEXT and _is_number_type(type_name)
        if type_name not in spec.types and not is_convertible:
            raise DamagedFileError(f"/{name} has type {type_name}, not {spec.types[0]}")
        rank = len(spec.shape)
        if not (rank if spec.min_rank is None else spec.min_rank) <= len(shape) <= rank:
            raise DamagedFileError(f"/{name} has shape {shape}, but must have {rank} dimensions")
        if shape and shape[-1] < spec.min_size:
            raise DamagedFileError(f"/{name} has shape {shape}, with a size below {spec.min_size}")
        for axis, (size, expected) in enumerate(zip(shape, spec.shape, strict=False)):
            reason = ""
            if isinstance(expected, str):
                size_name = expected.replace("*", group)
                reason = f", as in /{size_sources.setdefault(size_name, name)}"
                expected = sizes.setdefault(size_name, size)
            if expected is not None and size != expected:
                raise DamagedFileError(
                    f"/{name} has shape {shape}, but axis {axis} must have size {expected}{reason}"
                )
    return sizes


def convert_dataset(name: str, array: np.ndarray, spec: DatasetSpec) -> np.ndarray:
    """Return `array` with one of the types of `spec`, in native byte order."""
    if array.dtype == object or (array.dtype.name in spec.types and array.dtype.isnative):
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(spec.types[0])
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise DamagedFileError(f"/{name} has values that {spec.types[0]} cannot represent")
    return converted


def check_values(name: str, array: np.ndarray, spec: DatasetSpec, sizes: dict[str, int]) -> None:
    """Check the values of a dataset in one pass, given the `sizes` from `check_headers`."""
    if array.dtype == object:
        if spec.choices and (invalid := [text for text in array.flat if text not in spec.choices]):
            raise DamagedFileError(
                f"/{name} contains {invalid[0]!r:.60}, which is not one of {spec.choices}"
            )
        return
    maximum = sizes[spec.index_of] - 1 if spec.index_of else spec.maximum
    for value in _iter_extremes(array):
        if math.isnan(value):
            is_valid = spec.allows_nan
        else:
            is_in_range = spec.minimum <= value <= maximum
            is_valid = is_in_range and (spec.allows_infinity or math.isfinite(value))
        if not is_valid:
            bounds = f", which is outside [{spec.minimum}, {maximum}]" * math.isfinite(value)
            raise DamagedFileError(f"/{name} contains {value}{bounds}")


def _iter_extremes(array: np.ndarray) -> Iterator[float]:
    """Yield the minimum and the maximum of each block, so that a mapped table is read once."""
    values = array.reshape(-1)
    for start in range(0, len(values), _ELEMENTS_PER_BLOCK):
        block = values[start : start + _ELEMENTS_PER_BLOCK]
        yield from (block.min().item(), block.max().item())


def _is_number_type(type_name: str) -> bool:
    return type_name.startswith(("bool", "int", "uint", "float"))
