"""Recognition of adjacency lists, whose lines would be misread as one edge each."""

import re

ADJACENCY_LIST_MESSAGE = (
    "the file appears to be an adjacency list, with a node and all its neighbours on each line; "
    "convert it to one edge per line, or pass --columns if its other fields are not nodes"
)

# A field such as 4,7,9 or [4, 7].
_INTEGER_LIST = re.compile(r"[\[{(]?\d+([,; ]+\d+)*[\]})]?|\[\]")
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)
_MAX_ID_DIGITS = 20
_MIN_EVIDENCE_COUNT = 5  # fewer lines or neighbours may match by coincidence
_MAX_ID_RANGE_RATIO = 10

type _Rows = list[list[str]]


def may_be_adjacency_list(rows: _Rows) -> bool:
    """Return whether the first rows of a file are an adjacency list if the lines vary in length.

    In such a list no node starts two lines, and the fields after the second resemble nodes.
    """
    if len({row[0] for row in rows}) < len(rows) or not all(map(all, rows)):
        return False
    extra_fields = [field for row in rows for field in row[2:]]
    if not extra_fields or _are_integers([field.rstrip(":") for row in rows for field in row]):
        return True
    if any(map(_NUMBER.fullmatch, extra_fields)):
        return False
    nodes = {field for row in rows for field in row[:2]}
    return not nodes.isdisjoint(extra_fields) or len(set(map(len, rows))) > 2


def is_regular_adjacency_list(rows: _Rows) -> bool:
    """Return whether rows of equal length that satisfy `may_be_adjacency_list` list neighbours."""
    if len(rows[0]) < 3 or any(len(set(row[1:])) < len(row) - 1 for row in rows):
        return False
    columns = list(zip(*rows, strict=True))
    if not _are_integers([field for column in columns for field in column]):
        nodes = {*columns[0], *columns[1]}
        return all(
            2 * sum(field in nodes for field in column) > len(rows) for column in columns[2:]
        )
    if len(columns) == 3:  # integer weights look the same, unless each edge is listed at both ends
        neighbours = {row[0]: row[1:] for row in rows}
        are_mutual = [
            row[0] != row[2] and row[0] in neighbours[row[2]]
            for row in rows
            if row[2] in neighbours
        ]
        return len(are_mutual) >= _MIN_EVIDENCE_COUNT and all(are_mutual)
    # Ratings are much smaller than the largest ID, and timestamps much larger.
    maxima = [max(map(int, column)) for column in columns[1:]]
    return len(rows) >= _MIN_EVIDENCE_COUNT and max(maxima) <= _MAX_ID_RANGE_RATIO * min(maxima)


def has_neighbour_lists(rows: _Rows) -> bool:
    """Return whether each row has a distinct integer, and a list of integers in one field."""
    if any(len(row) != 2 for row in rows):
        return False
    sources = [row[0] for row in rows]
    lists = [row[1] for row in rows if not row[1].isdecimal()]
    return (
        len(set(sources)) == len(rows)
        and _are_integers(sources)
        and len(lists) > 1
        and all(map(_INTEGER_LIST.fullmatch, lists))
    )


def is_metis_graph(rows: _Rows) -> bool:
    """Return whether `rows` are the node and edge counts, and the neighbours of nodes 1, 2, ..."""
    if not (len(rows) > 2 and len(rows[0]) in (2, 3) and all(map(_are_integers, rows))):
        return False
    node_count, edge_count = map(int, rows[0][:2])
    neighbours = {node: set(map(int, row)) for node, row in enumerate(rows[1:], 1)}
    return (
        len(set(map(len, rows))) > 1
        and len(neighbours) <= node_count
        and sum(map(len, neighbours.values())) <= 2 * edge_count
        and all(
            1 <= other <= node_count and node in neighbours.get(other, {node})
            for node, others in neighbours.items()
            for other in others
        )
    )


def is_dense_matrix(rows: _Rows) -> bool:
    """Return whether `rows` are the start of a numeric matrix with a diagonal of zeros."""
    fields = [field for row in rows for field in row]
    return (
        len(rows[0]) >= len(rows) > 3
        and len(set(map(len, rows))) == 1
        and all(map(_NUMBER.fullmatch, fields))
        and all(not re.search("[1-9]", row[index]) for index, row in enumerate(rows))
    )


def _are_integers(fields: list[str]) -> bool:
    return all(field.isdecimal() and len(field) <= _MAX_ID_DIGITS for field in fields)
