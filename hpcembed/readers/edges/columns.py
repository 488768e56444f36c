"""Selection of the source, target and weight columns of an edge list."""

import re
from dataclasses import dataclass

from hpcembed.readers.delimited.sample import NameMatch
from hpcembed.readers.edges.entities import is_node_column_name
from hpcembed.readers.options import EdgeListOptions
from hpcembed.runtime.errors import InputError

_COLUMNS_ADVICE = "pass --columns SOURCE,TARGET or SOURCE,TARGET,WEIGHT"

# These match lowercased names without punctuation.
_SOURCE = re.compile(r"(source|src|from|head|start|origin)(node)?(id)?|(node|id|vertex)(id)?[1a]")
_TARGET = re.compile(
    r"(target|dst|dest|destination|to|tail|end)(node)?(id)?|(node|id|vertex)(id)?[2b]"
)
_WEIGHT = re.compile(r"(edge)?weights?")
_EDGE_ID = re.compile(r"(edge|row)?id")
_ROW_INDEX = re.compile(r"|index|unnamed\d+")
_MEASURE = re.compile(r"rating|score|count")
_TIME = re.compile(r"time(stamp)?|ts|date(time)?|year")
_NON_WEIGHT = re.compile(rf"(edge)?(id|key|type|label|name)|{_TIME.pattern}")


@dataclass(frozen=True)
class EdgeColumns:
    """The indices of the columns to read from an edge list."""

    column_count: int
    endpoints: tuple[int, int]  # source and target
    weight: int | None

    @property
    def indices(self) -> tuple[int, ...]:
        """The source, the target and, if there is one, the weight."""
        return self.endpoints if self.weight is None else (*self.endpoints, self.weight)


def match_endpoint_names(fields: list[str]) -> NameMatch:
    """Return whether `fields` include conventional names for both the source and the target."""
    if not (_find_columns(fields, _SOURCE) and _find_columns(fields, _TARGET)):
        return NameMatch(0)
    # Nodes may well be named "start" and "end", but hardly "source" and "target".
    return NameMatch(2, is_conclusive={"source", "target"} <= {name.lower() for name in fields})


def parse_columns_option(options: EdgeListOptions) -> list[str]:
    """Return the names or indices in the `columns` option."""
    return [name.strip() for name in str(options.columns).split(",")] if options.columns else []


def select_edge_columns(
    names: list[str], options: EdgeListOptions, input_name: str, has_column_order: bool = True
) -> EdgeColumns:
    """Select the columns by the options, by conventional names, or else by their order.

    `names` are the column names, or the column indices as strings if there is no header.
    """
    if options.columns:
        return _select_requested_columns(names, options, input_name)
    weights = _find_columns(names, _WEIGHT)
    excluded = _find_columns(names, _ROW_INDEX) + weights
    candidates = [index for index in range(len(names)) if index not in excluded]

    endpoints = _find_columns(names, _SOURCE)[:1] + _find_columns(names, _TARGET)[:1]
    skipped_measures = []
    if len(endpoints) < 2:
        may_start_with_id = len(candidates) > 2 and candidates[0] in _find_columns(names, _EDGE_ID)
        if may_start_with_id or not has_column_order:
            raise InputError(
                f"{input_name}: cannot determine the node columns among {', '.join(names):.200}; "
                f"{_COLUMNS_ADVICE}"
            )
        endpoints = _select_leading_node_columns(names, candidates)
        skipped_measures = sorted(set(_find_columns(names, _MEASURE)) - set(endpoints))
    if len(endpoints) < 2:
        raise InputError(f"{input_name}: an edge needs two columns, for its source and its target")

    if not options.weighted:
        weights = []
    elif not weights and has_column_order:
        non_weights = _find_columns(names, _NON_WEIGHT)
        weights = [
            index for index in candidates if index > max(endpoints) and index not in non_weights
        ] or skipped_measures
    if len(weights) > 1:
        raise InputError(
            f"{input_name}: cannot determine the weight column among {len(names)} columns; "
            f"{_COLUMNS_ADVICE}, or --no-weighted to read only the nodes"
        )
    return EdgeColumns(len(names), (endpoints[0], endpoints[1]), weights[0] if weights else None)


def _select_leading_node_columns(names: list[str], candidates: list[int]) -> list[int]:
    """Return the first two `candidates`, skipping a time or a rating before typical node names."""
    attributes = _find_columns(names, _TIME) + _find_columns(names, _MEASURE)
    endpoints = [index for index in candidates if index not in attributes][:2]
    node_name_count = sum(is_node_column_name(names[index]) for index in endpoints)
    return endpoints if node_name_count == 2 else candidates[:2]


def _select_requested_columns(
    names: list[str], options: EdgeListOptions, input_name: str
) -> EdgeColumns:
    indices = {str(index): index for index in range(len(names))}
    indices |= {name: index for index, name in enumerate(names)}
    requested_columns = parse_columns_option(options)
    if len(requested_columns) not in (2, 3) or not set(requested_columns) <= set(indices):
        raise InputError(
            f"columns={options.columns!r} must name two or three columns of {input_name}, which "
            f"has {', '.join(names):.200}"
        )
    source, target, *weights = (indices[name] for name in requested_columns)
    weight = weights[0] if weights and options.weighted else None
    return EdgeColumns(len(names), (source, target), weight)


def _find_columns(names: list[str], pattern: re.Pattern[str]) -> list[int]:
    """Return the indices of the names that match `pattern`, ignoring case and punctuation."""
    normalized_names = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    return [index for index, name in enumerate(normalized_names) if pattern.fullmatch(name)]
