"""Pruning a grown tree and replacing its leaf weights, on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcembed.trees.structs import CATEGORICAL


class PrunedTree(NamedTuple):
    """The result of `prune_tree`."""

    nodes: np.ndarray  # NODE
    # For each original node, its new index or, if it was pruned, that of the leaf above it.
    node_index_map: np.ndarray


def prune_tree(nodes: np.ndarray, max_splits: int | None, gamma: float) -> PrunedTree:
    """Remove the splits whose `split_order` is at least `max_splits`, and those that fail `gamma`.

    A split fails `gamma` if its gain and the gains of all splits below it are less than `gamma`.
    """
    if not (max_splits or gamma):
        return PrunedTree(nodes, np.arange(len(nodes)))
    is_split = nodes["left"] > 0
    is_retained = is_split.copy()
    if max_splits:
        is_retained &= nodes["split_order"] < max_splits
    if gamma:
        for parents, left_children in reversed(list(_iter_splits_by_level(nodes))):
            has_retained_child = is_retained[left_children] | is_retained[left_children + 1]
            is_retained[parents] &= (nodes["gain"][parents] >= gamma) | has_retained_child

    # Point the children of pruned splits to their parents, then compress the paths.
    indices = np.arange(len(nodes))
    representatives = indices.copy()
    pruned_splits = np.flatnonzero(is_split & ~is_retained)
    representatives[nodes["left"][pruned_splits]] = pruned_splits
    representatives[nodes["left"][pruned_splits] + 1] = pruned_splits
    while ((ancestors := representatives[representatives]) != representatives).any():
        representatives = ancestors

    is_reachable = representatives == indices
    new_indices = is_reachable.cumsum() - 1
    new_nodes = nodes.take(indices[is_reachable])
    new_nodes["left"] = (new_indices[nodes["left"]] * is_retained)[is_reachable]
    return PrunedTree(new_nodes, new_indices[representatives])


def set_leaf_weights(
    nodes: np.ndarray, leaf_weights: np.ndarray, column_types: np.ndarray, learning_rate: float
) -> None:
    """Set the node values from `leaf_weights`, clipped to satisfy the monotone constraints.

    `leaf_weights` has one element per node. That of each split is overwritten with the
    Hessian-weighted mean of its children.
    """
    levels = list(_iter_splits_by_level(nodes))
    hessians = nodes["hessian"].astype(np.float64)
    for parents, left in reversed(levels):
        right = left + 1
        weighted_sums = leaf_weights[left] * hessians[left] + leaf_weights[right] * hessians[right]
        leaf_weights[parents] = weighted_sums / hessians[parents]

    lower_bounds = np.full(len(nodes), -np.inf)
    upper_bounds = np.full(len(nodes), np.inf)
    has_constraints = ((column_types != 0) & (column_types != CATEGORICAL)).any()
    for parents, left in levels if has_constraints else ():
        right = left + 1
        lower_bounds[left] = lower_bounds[right] = lower_bounds[parents]
        upper_bounds[left] = upper_bounds[right] = upper_bounds[parents]
        midpoints = (leaf_weights[left] + leaf_weights[right]) / 2
        midpoints = np.clip(midpoints, lower_bounds[parents], upper_bounds[parents])
        split_types = column_types[nodes["column"][parents]]
        is_monotone = (split_types != 0) & (split_types != CATEGORICAL)
        is_increasing = split_types > 0
        upper_bounds[np.where(is_increasing, left, right)[is_monotone]] = midpoints[is_monotone]
        lower_bounds[np.where(is_increasing, right, left)[is_monotone]] = midpoints[is_monotone]
    nodes["value"] = np.clip(leaf_weights, lower_bounds, upper_bounds) * learning_rate


def _iter_splits_by_level(nodes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of each level's splits and of their left children, from the root down."""
    left_children = nodes["left"].copy()
    start, stop = 0, 1
    while len(parents := start + left_children[start:stop].nonzero()[0]):
        yield parents, left_children[parents]
        start, stop = stop, stop + 2 * len(parents)
