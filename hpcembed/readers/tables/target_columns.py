"""The selection of several target columns, which a table holds as one 2-D target."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from hpcembed.runtime.errors import InputError


class TargetColumns(tuple[str, ...]):
    """The names or indices of two or more target columns. A plain tuple would be target values."""


def select_targets(keys: Sequence[str | int]) -> str | TargetColumns | None:
    """Return the value of the target role that selects the columns `keys`."""
    if len(keys) > 1:
        return TargetColumns(map(str, keys))
    return str(keys[0]) if keys else None


def make_target_key(index: int) -> str:
    """Return the key of one of several targets in a mapping from roles to column names."""
    return f"target_{index}"


def get_role(key: str) -> str:
    """Return the role of a key of `expand_targets`."""
    return key.partition("_")[0]


def expand_targets(roles: Mapping[str, Any]) -> dict[str, Any]:
    """Replace a target that is TargetColumns with the entries `target_0`, `target_1` and so on."""
    expanded = dict(roles)
    if not isinstance(roles.get("target"), TargetColumns):
        return expanded
    names = expanded.pop("target")
    return {make_target_key(index): name for index, name in enumerate(names)} | expanded


def collapse_targets(roles: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `expand_targets`. Other entries of `roles` are unchanged."""
    collapsed = dict(roles)
    if names := _pop_targets(collapsed):
        collapsed["target"] = TargetColumns(names)
    return collapsed


def stack_targets(role_arrays: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the `Table` fields for arrays with the keys of `expand_targets`, given their names."""
    fields = dict(role_arrays)
    if columns := _pop_targets(fields):
        for name, column in zip(names, columns, strict=True):
            if column.dtype.kind not in "biufO":
                raise InputError(describe_non_numeric_target(name, f"dtype {column.dtype}"))
        fields |= {"target": np.column_stack(columns), "target_names": list(names)}
    return fields


def check_target_names(names: Sequence[str]) -> None:
    """Raise InputError if two of several targets have the same name."""
    for name, name_count in Counter(names).items():
        if name_count > 1:
            raise InputError(
                f"the targets must be distinct, but {name!r} occurs {name_count} times"
            )


def describe_non_numeric_target(name: str, contents: str) -> str:
    return (
        f"several targets must all be numbers, but {name!r} has {contents}; train a separate "
        "model for a target of classes"
    )


def _pop_targets(roles: dict[str, Any]) -> list[Any]:
    """Remove the entries of several targets from `roles`, and return their values in order."""
    return [roles.pop(key) for key in takewhile(roles.__contains__, map(make_target_key, count()))]
