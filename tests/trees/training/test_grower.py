"""Tree growth, compared with reference implementations."""

import numpy as np
import pytest
from support import datasets
from support import tree_references as references
from support.tree_inputs import make_edge_case_features, make_numerical_feature_map

from hpcembed import BoostedTreesClassifier
from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.devices.cpu import CpuDevice
from hpcembed.runtime.options import validate_options
from hpcembed.trees.kernels import (
    GradientInputs,
    load_gradient_kernels,
    load_node_kernels,
    load_partition_kernels,
)
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.splitters.factory import make_splitters
from hpcembed.trees.structs import (
    EXPONENT_COUNT,
    GRADIENT_INDEX,
    HESSIAN_INDEX,
    NODE,
    NODE_RANGE,
    TRAIN_PARAMS,
    Level,
    NodeRange,
    TreeState,
)
from hpcembed.trees.training.column_sample import ColumnSampler
from hpcembed.trees.training.grower import TreeGrower


def make_gradient_pairs(features):
    """Return float32 gradients and Hessians, with a few very large gradients."""
    rng = np.random.default_rng(0)
    gradients = np.nan_to_num(features[:, 4]) - 2
    pairs = np.stack([gradients, rng.uniform(0.5, 1, len(features))], axis=1).astype(np.float32)
    pairs[::500, GRADIENT_INDEX] *= 1e4 * rng.choice([-1, 1], len(pairs[::500]))
    return pairs


def make_tree_state(gradient_pairs, device):
    exponents = gradient_pairs.view(np.uint32).T >> 23 & 255
    exponent_counts = np.stack([np.bincount(row, minlength=EXPONENT_COUNT) for row in exponents])
    return TreeState(
        output_index=0,
        gradients=device.to_device(gradient_pairs),
        exponent_counts=device.to_device(exponent_counts),
        margins=device.zeros((len(gradient_pairs),), np.float32),
        nodes=device.allocate_records(1, NODE),
        frontier=device.allocate_records(1, NODE_RANGE),
    )


def route_reference_rows(nodes, row_nodes, bins):
    """Return each row's node after one more level. `bins` has shape (columns, rows)."""
    parents = nodes[row_nodes]
    row_bins = bins[parents["column"], np.arange(len(row_nodes))]
    goes_right = np.where(
        row_bins == 0, parents["missing_left"] == 0, row_bins > parents["threshold_bin"]
    )
    return np.where(parents["left"] > 0, parents["left"] + goes_right, row_nodes)


@pytest.mark.parametrize(("row_count", "feature_count"), [(30_000, 5), (5000, 37), (9000, 49)])
def test_each_level_has_exact_histograms_and_row_nodes(context, row_count, feature_count):
    """Columns with few distinct values have bins that overflow a GPU's 32-bit partial sums."""
    device = context.device
    features = make_edge_case_features(row_count, feature_count)
    gradient_pairs = make_gradient_pairs(features)
    tree = make_tree_state(gradient_pairs, device)
    options = validate_options(TreeOptions(max_depth=5))
    feature_map = make_numerical_feature_map(features, context)
    splitter_set = make_splitters(features, feature_map, options, context)
    (splitter,) = splitter_set.splitters
    bins = to_host(splitter.binned.by_column).astype(int)
    bin_offsets = to_host(splitter.binned.bin_offsets)
    column_sampler = ColumnSampler(feature_map, 1, options, device)
    gradient_inputs = GradientInputs("evaluate_squared_error", labels=tree.margins)
    grower = TreeGrower(splitter_set, [gradient_inputs], column_sampler, np.inf, options, context)
    workspace = grower.workspace
    node_kernels = load_node_kernels(device)
    partition_kernels = load_partition_kernels(device)

    load_gradient_kernels(device).quantize_gradients(workspace, tree)
    node_kernels.make_root(workspace, tree)
    quantized = to_host(workspace.quantized_gradients).astype(np.int64)
    assert np.array_equal(to_host(workspace.root_sums), quantized.sum(axis=0))
    params = device.records_to_host(workspace.train_params, TRAIN_PARAMS)[0]
    rounding_errors = quantized - gradient_pairs / [params["gradient_unit"], params["hessian_unit"]]
    assert abs(rounding_errors).max() < 1
    assert abs(rounding_errors.mean(axis=0)).max() < 0.02
    assert 2**20 < abs(quantized[:, HESSIAN_INDEX]).mean() < 2**22

    row_nodes = np.zeros(row_count, int)
    smaller_children = [0]
    for _ in range(4):
        assert smaller_children
        frontier = NodeRange.from_record(to_host(tree.frontier))
        column_mask = column_sampler.get_column_mask(output_index=0, depth=0)
        level = Level(frontier.start, frontier.stop, column_mask, is_last=False)
        grower._reserve_buffers(tree, level)
        splitter.update_best_splits(workspace, tree, level)
        for node in smaller_children:
            row_mask = row_nodes == node
            expected = np.zeros((bin_offsets[-1], 2), np.int64)
            np.add.at(expected, bins[:, row_mask] + bin_offsets[:-1, None], quantized[row_mask])
            assert np.array_equal(to_host(splitter.histograms.sums[(node + 1) // 2]), expected)
        node_kernels.apply_splits(workspace, tree)
        partition_kernels.route_rows(workspace, tree)
        nodes = device.records_to_host(tree.nodes, NODE)
        row_nodes = route_reference_rows(nodes, row_nodes, bins)
        assert np.array_equal(to_host(workspace.row_nodes), row_nodes)
        smaller_children = [
            int(node["left"] + node["smaller_side"])
            for node in nodes[level.start : level.stop]
            if node["left"]
        ]

    partition_kernels.add_leaf_values(workspace, tree)
    assert np.array_equal(to_host(tree.margins), nodes["value"][row_nodes])


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize(
    "regularization",
    [
        {"l2": 1, "min_child_weight": 0.9},
        {"l1": 0.7, "l2": 0, "gamma": 0.8, "min_child_weight": 4.1},
    ],
    ids=["weak", "strong"],
)
@pytest.mark.parametrize("method", ["hist", "exact"])
def test_every_split_and_leaf_weight_is_optimal(device, objective, regularization, method):
    """min_child_weight is not an integer, because p + (1 - p) would tie with it up to rounding."""
    features, labels = datasets.make_table(objective, 500, 4, missing_fraction=0.15, level_count=12)
    options = regularization | {"method": method, "max_step": 1e9}
    if method == "exact":
        options["gamma"] = 0
    estimator = datasets.make_tree_estimator(
        objective, rounds=2, max_depth=4, device=device, **options
    )
    model = estimator.fit(features, labels).forest_
    output_count = len(model.objective.intercept)
    nodes = model.trees.nodes
    for tree in range(2 * output_count):
        output = tree % output_count
        margins = references.compute_margins(model, features, tree - output)
        reference = references.compute_gradients(objective, margins, labels)
        for node, depth, row_mask in references.iter_node_rows(model, tree, features):
            gradients = reference.gradients[output, row_mask]
            hessians = reference.hessians[output, row_mask]
            best = references.find_best_split(features[row_mask], gradients, hessians, estimator)
            if nodes["left"][node] >= 0:
                assert nodes["gain"][node] == pytest.approx(best.gain, rel=1e-3, abs=1e-5)
                assert best.gain >= estimator.gamma
            else:
                assert depth == 4 or best.gain < estimator.gamma + 1e-5
            gradient_sum, hessian_sum = gradients.sum(), hessians.sum()
            numerator = -np.sign(gradient_sum) * max(abs(gradient_sum) - estimator.l1, 0)
            expected_value = 0.3 * numerator / (hessian_sum + estimator.l2)
            assert nodes["value"][node] == pytest.approx(expected_value, abs=1e-5)
            assert nodes["cover"][node] == pytest.approx(hessian_sum, rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"max_depth": 4}, {"max_depth": 12}, {"max_leaves": 9}],
    ids=["static round", "static top levels", "best-first"],
)
def test_static_levels_do_not_change_the_model(monkeypatch, options):
    """A CPU that claims to be asynchronous follows the host code path of a GPU."""
    features, labels = datasets.make_table("multiclass", missing_fraction=0.1)
    estimator = BoostedTreesClassifier(rounds=3, device="cpu", **options)
    expected = estimator.fit(features, labels).forest_
    monkeypatch.setattr(CpuDevice, "is_asynchronous", True)
    datasets.assert_models_bitwise_equal(estimator.fit(features, labels).forest_, expected)
