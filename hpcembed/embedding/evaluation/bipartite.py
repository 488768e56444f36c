"""Matching of the plain IDs in a labels file to the keys of a bipartite graph."""

import logging

from hpcembed.embedding.evaluation.options import EvaluationOptions
from hpcembed.embedding.vectors import Vectors
from hpcembed.readers.delimited.lines import read_lines
from hpcembed.readers.edges.sides import PREFIXES_BY_SIDE, find_side_by_column, find_side_by_matches
from hpcembed.readers.files.discovery import find_files
from hpcembed.readers.files.input_file import InputFile
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import FilePath

log = logging.getLogger("hpcembed")


def prefix_labelled_nodes(
    node_labels: list[tuple[str, str]], path: FilePath, vectors: Vectors, options: EvaluationOptions
) -> list[tuple[str, str]]:
    """Return the (key, label) pairs for the (node, label) pairs that were read from `path`."""
    nodes = {node for node, _ in node_labels}
    if any(node in vectors for node in nodes):  # they are keys already
        return node_labels
    match_counts = {
        side: sum(prefix + node in vectors for node in nodes)
        for side, prefix in PREFIXES_BY_SIDE.items()
    }
    if not any(match_counts.values()):
        return node_labels
    side: str | None = options.label_side
    if side == "auto":
        column_name = _read_first_field(path, options.encoding)
        side = find_side_by_column(column_name, vectors.params) or find_side_by_matches(
            match_counts
        )
    if side is None:
        raise InputError(
            f"of the {len(nodes):,} IDs in {path}, {match_counts['source']:,} are sources and "
            f"{match_counts['target']:,} are targets of the bipartite graph; pass --label-side "
            "source or --label-side target"
        )
    log.info(f"{path}: the IDs are those of {side}s")
    return [(PREFIXES_BY_SIDE[side] + node, label) for node, label in node_labels]


def _read_first_field(path: FilePath, encoding: str) -> str:
    """Return the first field of the files at `path`, which in a header names the nodes."""
    batches = (
        lines for file in find_files(path) for lines in read_lines(InputFile(file, encoding))
    )
    return next(lines for lines in batches if len(lines)).fields[0][0].as_py()
