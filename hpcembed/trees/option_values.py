"""Parsers of the tree options whose values have several forms.

`hpcembed --help` imports this module, so it must not import NumPy at module level.
"""

import ast
import json
import os
from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

from hpcembed.runtime.errors import InputError


def parse_named_numbers(option_name: str, value: Any) -> dict[str, float] | list[float]:
    """Parse a mapping, a sequence, the Python literal of either, or text such as `a=1,b=-1`."""
    import numpy as np

    try:
        parsed = value
        if isinstance(value, str) and "=" in value and not value.startswith("{"):
            pairs = (pair.rsplit("=", 1) for pair in value.split(","))
            parsed = {name.strip(): number for name, number in pairs}
        elif isinstance(value, str):
            parsed = ast.literal_eval(value)
        if hasattr(parsed, "items"):  # a mapping or a pandas Series
            return {str(name): float(number) for name, number in parsed.items()}
        return np.array(parsed, float).reshape(-1).tolist()
    except (ValueError, TypeError, SyntaxError, OverflowError):
        raise InputError(
            f"{option_name} must give numbers by name, as in a=1,b=2, not {value!r}"
        ) from None


def parse_embedding_sources(embed: Any) -> dict[str, Any]:
    """Return each column's source of vectors, from a mapping or from `COLUMN=VECTORS` strings."""
    if isinstance(embed, Mapping):
        return {str(column): source for column, source in embed.items()}
    sources = {}
    for entry in embed if isinstance(embed, list | tuple) else [embed]:
        if not (isinstance(entry, str) and all(entry.partition("="))):
            raise InputError(f"embed must be COLUMN=VECTORS, as in user=nodes.h5, not {entry!r}")
        column, source = entry.split("=", 1)
        if column in sources:
            raise InputError(f"embed names the column {column!r} twice")
        sources[column] = source
    return sources


def format_named_numbers(option_name: str, value: Any) -> str | None:
    """Return the text that `parse_named_numbers` reads, or None if `value` is empty."""
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = ",".join(value)  # a repeated flag
    if isinstance(value, str):
        return value or None
    numbers = parse_named_numbers(option_name, value)
    return repr(numbers) if numbers else None


def serialize_embedding_sources(sources: dict[str, Any]) -> str:
    return ", ".join(
        f"{column}={source if isinstance(source, str | os.PathLike) else '<vectors in memory>'}"
        for column, source in sources.items()
    )


def format_interaction_groups(value: Any) -> str | None:
    """Return the groups as a JSON list of lists of names and indices, or None if there are none.

    `value` is a string or a list of groups. A string holds such JSON, or the comma-separated names
    of one group. Each group of a list is a string too, or else a list of names and indices.
    """
    try:
        groups = []
        for entry in [value] if isinstance(value, str) else _convert_to_list(value):
            if not isinstance(entry, str):
                groups.append(_convert_group(entry))
            elif entry.lstrip().startswith("["):
                groups += map(_convert_group, json.loads(entry))
            elif entry:
                groups.append([name.strip() for name in entry.split(",")])
    except (TypeError, ValueError, RecursionError):
        raise InputError(
            "interaction_constraints must be groups of column names or indices, as in "
            f'[["a", "b"], ["c"]], not {value!r:.200}'
        ) from None
    return json.dumps(groups, ensure_ascii=False) if groups else None


def _convert_group(group: Any) -> list[str | int]:
    """Return the members of `group` as built-in types. Raise TypeError if one has another type."""
    members = _convert_to_list(group)
    if any(isinstance(item, bool) or not isinstance(item, str | Integral) for item in members):
        raise TypeError
    return [str(item) if isinstance(item, str) else int(item) for item in members]


def _convert_to_list(items: Iterable) -> list:
    """Return the items, those of a set in an order that is the same on all ranks."""
    if isinstance(items, str | bytes | Mapping):
        raise TypeError
    return sorted(items, key=str) if isinstance(items, Set) else list(items)
