"""CPU implementation of `PredictKernels`."""

import numpy as np
from numba import prange

from hpcembed.runtime.compilation.jit import float_to_bits, jit_no_alloc, jit_parallel, jit_serial
from hpcembed.trees.structs import BITSET_WORDS, CATEGORY_SET_OFFSET, MAX_BINS, PackedEnsemble

_TILE_ROWS = 128
_MANTISSA_SHIFT = np.float32(2**23)  # adding it moves an integer to the low bits of the mantissa
_NODES_PER_SET_FOR_BRANCHING = 16  # with fewer, a branch on a node's set would be mispredicted

# A node as one comparison: a row goes to `children[value * sign >= threshold_or_value]`, so the
# first child is the default direction. A categorical split has NaN as its threshold, and any other
# node has the empty set. A child that is a leaf is stored as its bitwise complement.
_BRANCHLESS_NODE = np.dtype(
    [
        ("feature", "i4"),
        ("sign", "f4"),
        ("threshold_or_value", "f4"),
        ("set_index", "u4"),
        ("children", "i4", (2,)),
    ]
)

# A CATEGORY_SET with an extra zero word, to which all codes outside the bitset are clamped.
_PADDED_SET = np.dtype([("first_code", "u4"), ("bitset", "u4", (BITSET_WORDS + 1,))])


def add_predictions(features: np.ndarray, ensemble: PackedEnsemble, margins: np.ndarray) -> None:
    nodes = np.empty(len(ensemble.nodes), _BRANCHLESS_NODE)
    _make_branchless_nodes(ensemble.nodes, nodes)
    sets = np.zeros(1 + len(ensemble.category_sets), _PADDED_SET)  # set 0 is the empty set
    sets["first_code"][1:] = ensemble.category_sets["first_code"]
    sets["bitset"][1:, :BITSET_WORDS] = ensemble.category_sets["bitset"]
    _add_predictions(features, nodes, ensemble.roots, sets, margins)


@jit_serial()
def _make_branchless_nodes(nodes: np.ndarray, branchless_nodes: np.ndarray) -> None:
    for index in range(len(nodes)):
        node, branchless = nodes[index], branchless_nodes[index]
        is_split = node.feature >= 0
        is_mirrored = is_split and node.missing_left_or_set == 0
        branchless.feature = node.feature
        branchless.sign = -1 if is_mirrored else 1
        branchless.threshold_or_value = node.threshold_or_value
        branchless.set_index = max(node.missing_left_or_set - CATEGORY_SET_OFFSET + 1, 0)
        for side in range(2 * is_split):
            child = node.left + (side ^ is_mirrored)
            branchless.children[side] = child if nodes[child].feature >= 0 else ~child
        if branchless.set_index or (is_mirrored and node.threshold_or_value == -np.inf):
            branchless.threshold_or_value = np.nan
        elif is_mirrored:
            negated_threshold = -node.threshold_or_value
            branchless.threshold_or_value = np.nextafter(negated_threshold, np.float32(np.inf))


@jit_parallel()
def _add_predictions(
    features: np.ndarray,
    nodes: np.ndarray,
    roots: np.ndarray,
    sets: np.ndarray,
    margins: np.ndarray,
) -> None:
    for tile in prange(-(-len(features) // _TILE_ROWS)):
        rows = slice(np.int64(tile) * _TILE_ROWS, np.int64(tile + 1) * _TILE_ROWS)
        row_nodes = np.empty(_TILE_ROWS, np.int32)
        active_rows = np.empty(_TILE_ROWS, np.int64)
        _predict_tile(features[rows], nodes, roots, sets, margins[rows], row_nodes, active_rows)


@jit_no_alloc()
def _predict_tile(
    features: np.ndarray,
    nodes: np.ndarray,
    roots: np.ndarray,
    sets: np.ndarray,
    margins: np.ndarray,
    row_nodes: np.ndarray,
    active_rows: np.ndarray,
) -> None:
    """Traverse each tree with all rows in lockstep and without branches, so that loads overlap.

    `active_rows` holds `node << 32 | row` for each row that has not reached a leaf.
    """
    has_sets = len(sets) > 1
    always_tests_set = _NODES_PER_SET_FOR_BRANCHING * len(sets) > len(nodes)
    for tree in range(len(roots)):
        root = roots[tree]
        for index in range(len(features)):
            row_nodes[index] = ~root
            active_rows[index] = root << 32 | index
        active_count = len(features) if nodes[root].feature >= 0 else 0
        while active_count:
            next_count = 0
            for index in range(active_count):
                row = np.uint32(active_rows[index])
                node = nodes[np.uint32(active_rows[index] >> 32)]
                value = features[row, np.uint32(node.feature)]
                side = np.uint32(value * node.sign >= node.threshold_or_value)
                if has_sets and (always_tests_set or node.set_index):
                    side += _contains_code(sets, node.set_index, value)
                child = node.children[side]
                row_nodes[row] = child
                active_rows[np.uint64(next_count)] = child << 32 | row
                next_count += child >= 0
            active_count = next_count
        output = tree % margins.shape[1]
        for index in range(len(features)):
            margins[index, output] += nodes[np.uint32(~row_nodes[index])].threshold_or_value


@jit_no_alloc()
def _contains_code(sets: np.ndarray, set_index: int, code: np.float32) -> np.uint32:
    """Return 1 if the set contains `code`, else 0. NaN converts to a code outside every set."""
    category_set = sets[set_index]
    integer_code = float_to_bits(code + _MANTISSA_SHIFT) - float_to_bits(_MANTISSA_SHIFT)
    bit = np.minimum(np.uint32(integer_code - category_set.first_code), np.uint32(MAX_BINS))
    return np.uint32(category_set.bitset[bit >> 5] >> (bit & 31) & 1)
