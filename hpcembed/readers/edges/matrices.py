"""Edges of sparse adjacency and biadjacency matrices."""

from typing import Any

import numpy as np
import pyarrow as pa

from hpcembed.readers.edges.batches import EdgeBatch, NamedEdges, convert_weights
from hpcembed.readers.edges.bipartite import IdSpaceHint
from hpcembed.readers.options import EdgeListOptions
from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError

_MAX_NODE_COUNT = 2**31 - 1


def read_matrix(
    matrix: Any, directed: bool, options: EdgeListOptions, communicator: Communicator
) -> NamedEdges:
    """Collective. Return the nonzero entries of a sparse matrix as edges."""
    communicator.require_same({"shape": matrix.shape})
    hint = make_shape_hint("the matrix", matrix.shape, options.bipartite)
    entries = matrix.tocoo()
    rows, columns, values = map(to_host, (entries.row, entries.col, entries.data))
    with communicator.allgather_errors():
        weights = convert_weights(
            values if options.weighted else values != 0,
            lambda index: f"entry ({rows[index]}, {columns[index]})",
        )
    is_edge = weights > 0
    # A symmetric matrix lists each undirected edge twice.
    is_ordered = directed or options.bipartite or hint.entity_types
    if not is_ordered and all(communicator.allgather((matrix != matrix.T).nnz == 0)):
        is_edge &= rows <= columns
    batch = EdgeBatch(pa.array(rows[is_edge]), pa.array(columns[is_edge]), weights[is_edge])
    return NamedEdges([batch], [hint], make_matrix_nodes(matrix.shape, first_id=0))


def make_shape_hint(input_name: str, shape: tuple[int, ...], bipartite: bool | None) -> IdSpaceHint:
    """Return the hint of a matrix's shape. Raise InputError if no graph has that shape."""
    description = f"{input_name} has the shape {shape}"
    if len(shape) != 2 or max(shape) > _MAX_NODE_COUNT:
        raise InputError(
            f"{description}, but must have 2 dimensions of at most {_MAX_NODE_COUNT:,}"
        )
    is_rectangular = shape[0] != shape[1]
    if is_rectangular and bipartite is False:
        raise InputError(f"{description}, but must be square if bipartite=False")
    return IdSpaceHint.from_declaration(description, is_rectangular)


def make_matrix_nodes(shape: tuple[int, ...], first_id: int) -> tuple[pa.Array, pa.Array]:
    """Return the IDs of the rows and of the columns."""
    row_ids, column_ids = (pa.array(np.arange(first_id, first_id + size)) for size in shape)
    return row_ids, column_ids
