"""Reference implementations of the tree kernels, in plain NumPy and float64."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy


class GradientsAndLoss(NamedTuple):
    """Gradients and Hessians, each of shape (outputs, rows), and the summed loss."""

    gradients: np.ndarray
    hessians: np.ndarray
    loss: float


class Split(NamedTuple):
    """A split's gain and the mask of its left rows, which is None if there is no valid split."""

    gain: float
    goes_left: np.ndarray | None


class NodeRows(NamedTuple):
    """A node's index in the model's node arrays, its depth, and the mask of its rows."""

    node: int
    depth: int
    row_mask: np.ndarray


class _Leaf(NamedTuple):
    """A leaf of a growing tree, with its best split."""

    split: Split
    rows: np.ndarray
    depth: int


def compute_gradients(objective, margins, labels):
    """Return the `GradientsAndLoss` of the objective with the name `objective`."""
    margins = margins.astype(np.float64)
    if objective == "regression":
        residuals = margins - labels
        return GradientsAndLoss(residuals, np.ones_like(margins), np.square(residuals).sum())
    if objective == "poisson":
        means = np.exp(margins)
        deviance = 2 * (means - labels + xlogy(labels, labels / means)).sum()
        return GradientsAndLoss(means - labels, means, deviance)
    if objective == "binary":
        probabilities = 1 / (1 + np.exp(-margins))
        loss = -np.log(np.where(labels == 1, probabilities, 1 - probabilities)).sum()
        return GradientsAndLoss(probabilities - labels, probabilities * (1 - probabilities), loss)
    class_count = len(margins)
    probabilities = np.exp(margins) / np.exp(margins).sum(axis=0)
    one_hot = np.arange(class_count)[:, None] == labels
    hessians = probabilities * (1 - probabilities) * class_count / (class_count - 1)
    loss = -np.log(probabilities[one_hot]).sum()
    return GradientsAndLoss(probabilities - one_hot, hessians, loss)


def compute_leaf_score(gradient_sum, hessian_sum, options):
    """Return twice the reduction in loss from a leaf with the optimal weight."""
    return max(abs(gradient_sum) - options.l1, 0) ** 2 / (hessian_sum + options.effective.l2)


def compute_gain(goes_left, gradients, hessians, options):
    """Return the gain of the split with the row mask `goes_left`, or 0 if it is invalid."""
    children = [(gradients[rows].sum(), hessians[rows].sum()) for rows in (goes_left, ~goes_left)]
    if not all(
        hessian > 0 and hessian >= options.effective.min_child_weight for _, hessian in children
    ):
        return 0.0
    children_score = sum(compute_leaf_score(*sums, options) for sums in children)
    return children_score - compute_leaf_score(*np.sum(children, axis=0), options)


def find_best_split(features, gradients, hessians, options):
    """Return the best `Split` over all thresholds and both directions for missing values."""
    splits = [
        Split(compute_gain(goes_left, gradients, hessians, options), goes_left)
        for column in features.T
        for threshold in np.unique(column[~np.isnan(column)])
        for goes_left in (column < threshold, ~(column >= threshold))
    ]
    return max([Split(0.0, None), *splits], key=attrgetter("gain"))


def compute_best_first_gains(features, gradients, hessians, options):
    """Return the gains of the splits that growing one leaf at a time makes, in order."""

    def make_leaf(rows, depth):
        split = find_best_split(features[rows], gradients[rows], hessians[rows], options)
        return _Leaf(split, rows, depth)

    leaves = [make_leaf(np.arange(len(features)), 0)]
    gains = []
    while len(gains) + 1 < options.max_leaves:
        leaves = [leaf for leaf in leaves if leaf.depth < options.effective_max_depth]
        leaves.sort(key=attrgetter("split.gain"))
        if not leaves or leaves[-1].split.gain < max(options.gamma, 1e-6):
            break
        split, rows, depth = leaves.pop()
        gains.append(split.gain)
        leaves += [make_leaf(rows[mask], depth + 1) for mask in (split.goes_left, ~split.goes_left)]
    return gains


def compute_lambdas(margins, relevance, truncation_level):
    """Return one query's LambdaMART gradients and Hessians as (rows, 2), from every pair."""
    positions = np.argsort(np.argsort(-margins, kind="stable"))
    gains = 2.0**relevance - 1
    discounts = 1 / np.log2(positions + 2)
    ideal_dcg = (np.sort(gains)[::-1] / np.log2(np.arange(len(gains)) + 2))[:truncation_level].sum()
    is_pair = (gains[:, None] > gains) & (np.minimum.outer(positions, positions) < truncation_level)
    margin_differences = np.subtract.outer(margins, margins)
    delta_dcg = abs(np.subtract.outer(gains, gains) * np.subtract.outer(discounts, discounts))
    pair_weights = is_pair * delta_dcg / (ideal_dcg or 1)
    if margin_differences.any():
        pair_weights = pair_weights / (0.01 + abs(margin_differences))
    swap_probabilities = 1 / (1 + np.exp(margin_differences))
    lambdas = pair_weights * swap_probabilities
    pair_hessians = lambdas * (1 - swap_probabilities)
    scale = np.log2(1 + 2 * lambdas.sum()) / (2 * lambdas.sum()) if lambdas.any() else 1
    gradients = lambdas.sum(axis=0) - lambdas.sum(axis=1)
    hessians = pair_hessians.sum(axis=0) + pair_hessians.sum(axis=1)
    return scale * np.stack([gradients, hessians], axis=1)


def iter_node_rows(model, tree, features):
    """Yield the `NodeRows` of each node of the tree with the index `tree`."""
    nodes, root = model.trees.nodes, model.trees.starts[tree]
    stack = [NodeRows(root, 0, np.ones(len(features), bool))]
    while stack:
        node, depth, row_mask = entry = stack.pop()
        yield entry
        if nodes["left"][node] < 0:
            continue
        values = features[:, nodes["feature"][node]]
        goes_left = values < nodes["threshold"][node]
        if code_count := nodes["categories"][node]:
            code_offset = nodes["categories"][:node].sum()
            goes_left = ~np.isin(values, model.trees.category_codes[code_offset:][:code_count])
        goes_left = np.where(np.isnan(values), nodes["missing_left"][node] > 0, goes_left)
        left = root + nodes["left"][node]
        stack.append(NodeRows(left, depth + 1, row_mask & goes_left))
        stack.append(NodeRows(left + 1, depth + 1, row_mask & ~goes_left))


def compute_margins(model, features, tree_count=None):
    """Return the margins as (outputs, rows), after the first `tree_count` trees or after all."""
    margins = np.tile(model.objective.intercept[:, None].astype(np.float64), len(features))
    nodes = model.trees.nodes
    for tree in range(len(model.trees) if tree_count is None else tree_count):
        for node, _, row_mask in iter_node_rows(model, tree, features):
            if nodes["left"][node] < 0:
                margins[tree % len(margins), row_mask] += nodes["value"][node]
    return margins
