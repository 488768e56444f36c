"""CPU implementation of `PartitionKernels`.

A level is routed either row by row, or with one sweep per split: a vectorised pass over all rows.
"""

import numba
import numpy as np
from numba import prange

from hpcembed.runtime.compilation.jit import (
    Int,
    get_chunk_bounds,
    jit_no_alloc,
    jit_parallel,
    jit_serial,
)
from hpcembed.runtime.compilation.simd import compare_bytes, count_trailing_zeros
from hpcembed.trees.structs import BinnedMatrix, NodeRange, TreeState, Workspace

_TILE_ROWS = 4096
_CACHE_LINE_COUNTERS = 16  # uint32 counters per cache line
_ZERO_BYTES = np.zeros(32, np.uint8)

# Costs relative to a numerical sweep with one-byte node indices.
_ROW_BY_ROW_COST = 96
_CATEGORICAL_SWEEP_COST = 4


def route_rows(workspace: Workspace, tree: TreeState) -> None:
    pairs = NodeRange.from_record(tree.frontier).pairs
    if pairs.start < pairs.stop:
        _route_rows(
            routing_data=workspace.routing_data,
            nodes=tree.nodes,
            pairs=workspace.sibling_pairs[pairs],
            smaller_row_counts=workspace.smaller_row_counts[pairs],
            first_pair=pairs.start,
            row_nodes=workspace.row_nodes,
            row_indices=workspace.row_indices,
            chunk_count=numba.get_num_threads(),
        )


def add_leaf_values(workspace: Workspace, tree: TreeState) -> None:
    _add_leaf_values(workspace.routing_data, tree.nodes, workspace.row_nodes, tree.margins)


def mark_non_default_rows(workspace: Workspace, tree: TreeState, binned: BinnedMatrix) -> None:
    assert workspace.non_default_bits is not None
    _mark_non_default_rows(
        by_column=binned.by_column,
        column_offset=binned.column_offset,
        nodes=tree.nodes,
        row_nodes=workspace.row_nodes,
        non_default_bits=workspace.non_default_bits,
    )


@jit_no_alloc()
def _get_side(node: np.void, bin_index: int) -> np.uint32:
    """Return 0 for left or 1 for right, without a branch, which would often be mispredicted."""
    return np.uint32(node["right_bitset"][bin_index >> 5] >> (bin_index & 31)) & 1


@jit_no_alloc(forceinline=True)
def _find_child(
    routing_data: np.ndarray, nodes: np.ndarray, node_index: int, row: Int
) -> np.uint32:
    """Return the child that `row` goes to, or `node_index` for a leaf."""
    node = nodes[node_index]
    if routing_data.ndim == 1:  # non-default bits; this is resolved at compile time
        is_non_default = routing_data[row >> 5] >> (row & 31) & 1
        side = (is_non_default == node["missing_left"]) & (node["left"] > 0)
    else:
        side = _get_side(node, routing_data[np.uint32(node["column"]), np.uint32(row)])
    leaf_mask = (node["left"] - 1) >> 32  # all ones in a leaf; a comparison would become a branch
    return np.uint32(node["left"] + side + (node_index & leaf_mask))


@jit_parallel()
def _route_rows(
    routing_data: np.ndarray,
    nodes: np.ndarray,
    pairs: np.ndarray,
    smaller_row_counts: np.ndarray,
    first_pair: int,
    row_nodes: np.ndarray,
    row_indices: np.ndarray,
    chunk_count: int,
) -> None:
    """Route the rows, and list those of the smaller children with a stable counting sort."""
    selected_rows = np.empty(len(row_nodes), np.uint32)
    selection_stops = np.empty(chunk_count, np.int64)
    # Each thread's counters are padded to prevent false sharing.
    counters = np.empty((chunk_count, len(pairs) + _CACHE_LINE_COUNTERS), np.uint32)
    uses_sweeps = _are_sweeps_faster(nodes, pairs, row_nodes.itemsize)
    for chunk in prange(chunk_count):
        start, stop = get_chunk_bounds(len(row_nodes), chunk, chunk_count)
        is_in_smaller = np.empty(_TILE_ROWS, np.uint8)
        selection_stop = start
        counters[chunk] = 0
        for tile_start in range(start, stop, _TILE_ROWS):
            tile_nodes = row_nodes[tile_start : min(tile_start + _TILE_ROWS, stop)]
            _route_tile(
                routing_data, nodes, pairs, uses_sweeps, tile_start, tile_nodes, is_in_smaller
            )
            selection_stop += _select_rows(
                is_in_smaller,
                tile_start,
                tile_nodes,
                first_pair,
                counters[chunk],
                selected_rows[selection_stop:],
            )
        selection_stops[chunk] = selection_stop
    _convert_counts_to_offsets(counters, pairs, smaller_row_counts)
    for chunk in prange(chunk_count):
        selection_start = get_chunk_bounds(len(row_nodes), chunk, chunk_count)[0]
        rows = selected_rows[selection_start : selection_stops[chunk]]
        _scatter_rows(rows, row_nodes, first_pair, counters[chunk], row_indices)


@jit_no_alloc()
def _are_sweeps_faster(nodes: np.ndarray, pairs: np.ndarray, node_index_bytes: int) -> bool:
    """Return whether to use sweeps, which support categorical splits only on the first 64 bins."""
    cost = 0
    for pair in range(len(pairs)):
        node = nodes[pairs[pair].parent]
        cost += _CATEGORICAL_SWEEP_COST if node.is_categorical else node_index_bytes
        for word in range(2, len(node.right_bitset)):
            if node.is_categorical and node.right_bitset[word]:
                return False
    return cost <= _ROW_BY_ROW_COST


@jit_no_alloc()
def _route_tile(
    routing_data: np.ndarray,
    nodes: np.ndarray,
    pairs: np.ndarray,
    uses_sweeps: bool,
    tile_start: int,
    tile_nodes: np.ndarray,
    is_in_smaller: np.ndarray,
) -> None:
    """Move the rows of a tile to their children, and flag those that reach a smaller child."""
    is_in_smaller[:] = 0
    if routing_data.ndim == 2 and uses_sweeps:
        for pair in range(len(pairs)):
            parent = pairs[pair].parent
            bins = routing_data[nodes[parent].column][tile_start:]
            _sweep_tile(bins, nodes[parent], parent, tile_nodes, is_in_smaller)
        return
    for row in range(len(tile_nodes)):
        node_index = tile_nodes[row]
        child = _find_child(routing_data, nodes, node_index, tile_start + row)
        smaller_child = nodes[node_index].left + nodes[node_index].smaller_side
        tile_nodes[row] = child
        is_in_smaller[row] = child == smaller_child


@jit_no_alloc()
def _sweep_tile(
    bins: np.ndarray,
    node: np.void,
    node_index: int,
    tile_nodes: np.ndarray,
    is_in_smaller: np.ndarray,
) -> None:
    """Route the rows that are in `node`, and leave the others unchanged."""
    index_type = tile_nodes.dtype.type  # narrow indices fit more rows in a vector register
    parent = index_type(node_index)
    left, right = index_type(node["left"]), index_type(node["left"] + 1)
    smaller_child = right if node["smaller_side"] else left
    is_categorical = node["is_categorical"]
    right_bits = np.int64(node["right_bitset"][0] | node["right_bitset"][1] << 32)
    bin_shift = np.uint8(not node["missing_left"])  # wraps bin 0 around to 255
    shifted_threshold = np.uint8(node["threshold_bin"] - bin_shift)
    for row in range(len(tile_nodes)):
        bin_index, row_node = bins[row], tile_nodes[row]
        if is_categorical:
            goes_right = (bin_index < 64) & (right_bits >> (bin_index & 63) & 1 == 1)
        else:
            goes_right = np.uint8(bin_index - bin_shift) > shifted_threshold
        child = right if goes_right else left
        tile_nodes[row] = row_node = child if row_node == parent else row_node
        is_in_smaller[row] |= row_node == smaller_child


@jit_no_alloc()
def _select_rows(
    is_in_smaller: np.ndarray,
    tile_start: int,
    tile_nodes: np.ndarray,
    first_pair: int,
    pair_counts: np.ndarray,
    selected_rows: np.ndarray,
) -> int:
    """Write the flagged rows to `selected_rows` and count them by pair. Return their number."""
    selected_count = 0
    for offset in range(0, len(tile_nodes), 64):
        flags = compare_bytes(is_in_smaller, offset, _ZERO_BYTES)
        flags |= compare_bytes(is_in_smaller, offset + 32, _ZERO_BYTES) << 32
        while flags:
            row = np.uint32(offset + count_trailing_zeros(flags))
            selected_rows[np.uint32(selected_count)] = tile_start + row
            pair_counts[np.uint32((tile_nodes[row] + 1) // 2 - first_pair)] += 1
            selected_count += 1
            flags &= flags - 1
    return selected_count


@jit_serial()
def _convert_counts_to_offsets(
    counters: np.ndarray, pairs: np.ndarray, smaller_row_counts: np.ndarray
) -> None:
    """Replace each chunk's row count for each pair with its offset in the row lists."""
    for pair in range(len(pairs)):
        for chunk in range(len(counters)):
            row_count = counters[chunk, pair]
            counters[chunk, pair] = pairs[pair].list_start + smaller_row_counts[pair]
            smaller_row_counts[pair] += row_count


@jit_no_alloc()
def _scatter_rows(
    rows: np.ndarray,
    row_nodes: np.ndarray,
    first_pair: int,
    offsets: np.ndarray,
    row_indices: np.ndarray,
) -> None:
    """Append each of `rows` to the row list of its pair."""
    for row in rows:
        pair = np.uint32((row_nodes[row] + 1) // 2 - first_pair)
        offset = offsets[pair]
        row_indices[offset] = row
        offsets[pair] = offset + 1


@jit_parallel()
def _add_leaf_values(
    routing_data: np.ndarray, nodes: np.ndarray, row_nodes: np.ndarray, margins: np.ndarray
) -> None:
    for row in prange(len(margins)):
        leaf = _find_child(routing_data, nodes, row_nodes[row], np.int64(row))
        margins[row] += nodes[leaf]["value"]
        row_nodes[row] = 0


@jit_parallel()
def _mark_non_default_rows(
    by_column: np.ndarray,
    column_offset: int,
    nodes: np.ndarray,
    row_nodes: np.ndarray,
    non_default_bits: np.ndarray,
) -> None:
    for word in prange(len(non_default_bits)):
        start = int(np.int64(word) * 32)
        bits = 0
        for row in range(start, min(start + 32, len(row_nodes))):
            node = nodes[row_nodes[row]]
            column = node["column"] - column_offset
            if node["left"] and 0 <= column < len(by_column):
                is_non_default = _get_side(node, by_column[column, row]) == node["missing_left"]
                bits |= is_non_default << (row - start)
        non_default_bits[word] = bits
