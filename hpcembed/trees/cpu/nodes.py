"""CPU implementation of `NodeKernels`."""

from heapq import heappop, heappush

import numpy as np

from hpcembed.runtime.compilation.jit import jit_serial
from hpcembed.trees.cpu.gain import compute_leaf_weight
from hpcembed.trees.structs import CATEGORICAL, MAX_BINS, NodeRange, TreeState, Workspace


def make_root(workspace: Workspace, tree: TreeState) -> None:
    row_count = len(workspace.quantized_gradients)
    frontier = tree.frontier[0]
    frontier["start"], frontier["stop"] = 0, 1
    pair = workspace.sibling_pairs[0]
    pair["list_start"] = pair["smaller_child"] = 0
    pair["parent"] = pair["parent_slot"] = -1
    pair["row_count"] = workspace.smaller_row_counts[0] = row_count
    params = workspace.train_params[0]
    gradient, hessian = workspace.root_sums
    _make_leaf(tree.nodes[0], params, gradient, hessian, -params["max_step"], params["max_step"])


def apply_leaf_limit(workspace: Workspace, tree: TreeState) -> None:
    frontier = NodeRange.from_record(tree.frontier)
    max_splits = len(workspace.split_queue)
    _apply_leaf_limit(tree.nodes, frontier.start, frontier.stop, workspace.best_splits, max_splits)


def apply_splits(workspace: Workspace, tree: TreeState) -> None:
    _apply_splits(
        params=workspace.train_params[0],
        column_types=workspace.column_types,
        best_splits=workspace.best_splits,
        frontier=tree.frontier,
        nodes=tree.nodes,
        pairs=workspace.sibling_pairs,
        smaller_row_counts=workspace.smaller_row_counts,
    )


@jit_serial()
def _make_leaf(
    node: np.void,
    params: np.void,
    gradient: int,
    hessian: int,
    lower_bound: float,
    upper_bound: float,
) -> None:
    node["column"] = node["left"] = node["threshold_bin"] = 0
    node["missing_left"] = node["is_categorical"] = 0
    node["smaller_side"] = node["right_bitset"][:] = 0  # routing also reads these in a leaf
    node["gradient"], node["hessian"] = gradient, hessian
    node["lower_bound"], node["upper_bound"] = lower_bound, upper_bound
    cover = hessian * params["hessian_unit"]
    weight = compute_leaf_weight(params, node, gradient, hessian)
    node["value"] = weight * params["learning_rate"] if cover >= params["min_child_weight"] else 0
    node["gain"] = 0
    node["cover"] = cover


@jit_serial()
def _apply_leaf_limit(
    nodes: np.ndarray, start: int, stop: int, best_splits: np.ndarray, max_splits: int
) -> None:
    """Replay best-first growth on the known splits. The frontier is from `start` to `stop`."""
    gains = np.zeros(stop, np.float32)
    for index in range(stop):
        gains[index] = nodes[index].gain if index < start else best_splits[index - start].gain
        nodes[index].split_order = max_splits
    heap = [(-gains[0], 0)]
    for split_order in range(max_splits):
        if not heap:
            break
        negated_gain, index = heappop(heap)
        if negated_gain == 0:
            break
        nodes[index].split_order = split_order
        if index < start:
            for child in range(nodes[index].left, nodes[index].left + 2):
                heappush(heap, (-gains[child], child))
    for index in range(start, stop):
        best_splits[index - start].gain *= nodes[index].split_order < max_splits


@jit_serial()
def _apply_splits(
    params: np.void,
    column_types: np.ndarray,
    best_splits: np.ndarray,
    frontier: np.ndarray,
    nodes: np.ndarray,
    pairs: np.ndarray,
    smaller_row_counts: np.ndarray,
) -> None:
    start, stop = frontier[0].start, frontier[0].stop
    left = stop
    for index in range(start, stop):
        split = best_splits[index - start]
        if split.gain <= 0:
            continue
        _split_node(params, column_types[split.column], split, nodes, index, left)
        _add_sibling_pair(pairs, smaller_row_counts, index, left + nodes[index].smaller_side)
        split.gain = 0
        left += 2
    frontier[0].start, frontier[0].stop = stop, left


@jit_serial()
def _split_node(
    params: np.void, column_type: int, split: np.void, nodes: np.ndarray, index: int, left: int
) -> None:
    """Apply `split` to node `index`, and create its children at `left` and `left + 1`."""
    node = nodes[index]
    left_gradient, left_hessian = split["left_gradient"], split["left_hessian"]
    right_gradient, right_hessian = node.gradient - left_gradient, node.hessian - left_hessian
    # A monotone constraint separates the two subtrees' leaf weights at the children's midpoint.
    left_weight = compute_leaf_weight(params, node, left_gradient, left_hessian)
    right_weight = compute_leaf_weight(params, node, right_gradient, right_hessian)
    midpoint = (left_weight + right_weight) / 2
    for child, gradient, hessian, direction in (
        (left, left_gradient, left_hessian, -1),
        (left + 1, right_gradient, right_hessian, 1),
    ):
        lower_bound = midpoint if column_type == direction else node.lower_bound
        upper_bound = midpoint if column_type == -direction else node.upper_bound
        _make_leaf(nodes[child], params, gradient, hessian, lower_bound, upper_bound)
    node.column = split["column"]
    node.left = left
    node.threshold = split["threshold"]
    node.threshold_bin = min(max(split["threshold"], 0), MAX_BINS - 1)
    node.missing_left = split["missing_left"]
    node.smaller_side = right_hessian < left_hessian
    node.is_categorical = column_type == CATEGORICAL
    node.gain = split["gain"]
    _write_right_bitset(node, split)


@jit_serial()
def _write_right_bitset(node: np.void, split: np.void) -> None:
    """Write the bins that go right. Numerical splits get them too, so routing needs no branch."""
    for word in range(len(node["right_bitset"])):
        higher_bins = -1 << min(max(node["threshold_bin"] + 1 - 32 * word, 0), 32)
        categories = split["right_bitset"][word]
        node["right_bitset"][word] = categories if node["is_categorical"] else higher_bins
    node["right_bitset"][0] |= not node["missing_left"]


@jit_serial()
def _add_sibling_pair(
    pairs: np.ndarray, smaller_row_counts: np.ndarray, parent: int, smaller_child: int
) -> None:
    """Initialize the pair of the children of `parent`, which inherits its row range and slot."""
    parent_pair_index = (parent + 1) // 2
    pair_index = (smaller_child + 1) // 2
    parent_pair, pair = pairs[parent_pair_index], pairs[pair_index]
    listed_rows = smaller_row_counts[parent_pair_index]
    smaller_row_counts[pair_index] = 0
    pair.smaller_child = smaller_child
    pair.parent = parent
    if parent == parent_pair.smaller_child:
        pair.list_start = parent_pair.list_start
        pair.row_count = listed_rows
        pair.parent_slot = parent_pair_index
    else:
        pair.list_start = parent_pair.list_start + listed_rows
        pair.row_count = parent_pair.row_count - listed_rows
        pair.parent_slot = parent_pair.parent_slot
