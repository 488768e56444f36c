"""`min_child_samples` and interaction constraints, checked on the stored trees."""

import numpy as np
import pandas
import pytest
from support import datasets
from support import tree_references as references

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.runtime.devices.cpu import CpuDevice

parametrize_method = pytest.mark.parametrize("method", ["hist", "exact"])
parametrize_growth = pytest.mark.parametrize(
    "growth", [{"max_depth": 5}, {"max_leaves": 14}], ids=["depth-wise", "best-first"]
)
UNREGULARIZED = {"l1": 0, "l2": 1, "min_child_weight": 0, "max_step": 1e9}


def count_leaf_rows(model, features, is_counted=True):
    """Return the number of rows in each leaf of every tree."""
    return [
        (row_mask & is_counted).sum()
        for tree in range(len(model.trees))
        for node, _, row_mask in references.iter_node_rows(model, tree, features)
        if model.trees.nodes["left"][node] < 0
    ]


def collect_path_features(model):
    """Return the distinct sets of features on the paths from a root to a leaf."""
    nodes, paths = model.trees.nodes, set()
    for root in model.trees.starts[: len(model.trees)]:
        stack = [(root, frozenset())]
        while stack:
            node, features = stack.pop()
            if nodes["left"][node] < 0:
                paths.add(features)
            else:
                features |= {int(nodes["feature"][node])}
                stack += [(root + nodes["left"][node] + side, features) for side in (0, 1)]
    return paths


def iter_left_masks(column, is_categorical):
    """Yield the mask of the left rows for every split of one column."""
    values = np.unique(column[~np.isnan(column)])
    yield np.isnan(column)
    for value in values:
        yield from [column != value] if is_categorical else [column < value, ~(column >= value)]


@parametrize_method
@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
def test_every_split_is_the_best_that_satisfies_both_constraints(device, objective, method):
    """2,500 rows span several of a GPU's chunks, and 24 levels span several of its lanes."""
    features, labels = datasets.make_table(objective, 2500, 4, 0.15, level_count=24)
    features[:, 2] = np.digitize(features[:, 2], [-1.5, 0.2]) + 0 * features[:, 2]  # keeps NaN
    weights = np.random.default_rng(0).choice([0, 0.05, 1, 7.5], len(labels))
    groups, min_count = [{0, 3}, {1, 2, 3}], 130
    estimator = datasets.make_tree_estimator(
        objective,
        rounds=1 if objective == "multiclass" else 2,
        max_depth=4,
        min_child_samples=min_count,
        interaction_constraints=groups,
        method=method,
        device=device,
        **UNREGULARIZED,
    )
    model = estimator.fit(features, labels, sample_weight=weights, categorical=[2]).forest_
    codes = features[:, 2, None] == model.schema.categories[2].astype(float)
    features[:, 2] = np.where(codes.any(axis=1), codes.argmax(axis=1), np.nan)
    nodes, output_count = model.trees.nodes, len(model.objective.intercept)
    assert nodes["categories"].any()
    for tree in range(len(model.trees)):
        output = tree % output_count
        margins = references.compute_margins(model, features, tree - output)
        reference = references.compute_gradients(objective, margins, labels)
        paths = {}  # by depth, since the nodes come in depth-first order
        for node, depth, row_mask in references.iter_node_rows(model, tree, features):
            rows = row_mask & (weights > 0)
            pairs = [values[output, rows] * weights[rows] for values in reference[:2]]
            path = paths.get(depth - 1, set())
            paths[depth] = path | {nodes["feature"][node]}
            gains = [
                references.compute_gain(goes_left, *pairs, estimator)
                for feature in set().union(*(group for group in groups if path <= group))
                for goes_left in iter_left_masks(features[rows, feature], feature == 2)
                if min_count <= goes_left.sum() <= rows.sum() - min_count
            ]
            assert rows.sum() >= min_count
            if depth < 4:
                gain = nodes["gain"][node] if nodes["left"][node] >= 0 else 0
                assert gain == pytest.approx(max([0, *gains]), rel=1e-3, abs=1e-4)


@parametrize_method
@parametrize_growth
@pytest.mark.parametrize("subsample", [1, 0.6])
def test_row_counts_equal_the_hessian_sums_of_squared_error(device, method, growth, subsample):
    features, target = datasets.make_table("regression", 3000, 35, missing_fraction=0.1)
    options = {"rounds": 3, "method": method, "subsample": subsample, "device": device, **growth}
    expected = BoostedTreesRegressor(min_child_weight=90, **options).fit(features, target)
    actual = BoostedTreesRegressor(min_child_samples=90, **options).fit(features, target)
    datasets.assert_models_bitwise_equal(actual.forest_, expected.forest_)


@parametrize_method
@pytest.mark.parametrize("objective", ["binary", "poisson", "quantile", "ranking"])
def test_row_with_an_integer_weight_counts_once(device, method, objective):
    features, labels = datasets.make_table(objective, 800, missing_fraction=0.1)
    weights = np.random.default_rng(0).choice([0, 1, 16], len(labels))
    row_arrays = {"sample_weight": weights}
    if objective == "ranking":
        row_arrays, weights = {"group": np.arange(len(labels)) // 20}, 1
    estimator = datasets.make_tree_estimator(
        objective, rounds=5, min_child_samples=25, method=method, device=device, **UNREGULARIZED
    )
    model = estimator.fit(features, labels, **row_arrays).forest_
    assert min(count_leaf_rows(model, features, weights > 0)) == 25


def test_every_output_has_the_minimum_row_count(device):
    features, target = datasets.make_table("regression", 800, missing_fraction=0.1)
    options = {"rounds": 3, "min_child_samples": 25, "device": device}
    for estimator in (
        BoostedTreesRegressor(quantile=[0.1, 0.9], **options).fit(features, target),
        BoostedTreesRegressor(**options).fit(features, np.stack([target, 1e-9 * target**2], 1)),
    ):
        assert min(count_leaf_rows(estimator.forest_, features)) == 25


@parametrize_method
def test_rows_whose_hessians_round_to_zero_are_counted(device, method):
    """Only the 8 rows with tiny weights let the 2 outliers have a leaf of 10 rows."""
    features = np.arange(100, dtype=np.float32)[:, None]
    target = np.where(features[:, 0] < 2, 50.0, 0)
    weights = np.where((features[:, 0] >= 2) & (features[:, 0] < 10), 1e-12, 1)
    estimator = BoostedTreesRegressor(
        rounds=1, max_depth=1, min_child_samples=10, method=method, max_bins=256, device=device
    )
    model = estimator.fit(features, target, sample_weight=weights).forest_
    assert sorted(count_leaf_rows(model, features)) == [10, 90]


def test_too_few_rows_raise_or_warn(caplog):
    features, target = datasets.make_table("regression", 50)
    estimator = BoostedTreesRegressor(rounds=1, min_child_samples=30, device="cpu")
    with pytest.raises(InputError, match="=30 exceeds the 25 training rows with a positive weight"):
        estimator.fit(features, target, sample_weight=np.arange(50) % 2)
    estimator.fit(features, target)
    assert "no split lowers the loss with min_child_samples=30" in caplog.text


@parametrize_method
@parametrize_growth
def test_paths_stay_within_one_of_many_overlapping_groups(device, method, growth):
    """The groups that matter are bit 63 of the first word and bit 1 of the second."""
    features, _ = datasets.make_table("regression", 2000, 7, missing_fraction=0.05)
    target = np.nan_to_num(features).clip(0).sum(axis=1) ** 2
    groups = [[0]] * 63 + [[0, 1, 2], [3], [2, 3, 4]]
    estimator = BoostedTreesRegressor(
        rounds=25, interaction_constraints=groups, method=method, device=device, **growth
    )
    paths = collect_path_features(estimator.fit(features, target).forest_)
    maximal_paths = {path for path in paths if not any(path < other for other in paths)}
    assert maximal_paths == set(map(frozenset, [{0, 1, 2}, {2, 3, 4}, {5}, {6}]))


@parametrize_method
@pytest.mark.parametrize("convert", [np.asarray, datasets.convert_to_csr], ids=["dense", "sparse"])
def test_predictions_are_additive_across_groups(device, method, convert):
    features, target = datasets.make_table("regression", 1000, missing_fraction=0.1)
    features[:, 1] = np.nan  # in a sparse table, this feature has no column

    def compute_interaction(groups):
        """Return the largest effect of exchanging the features 0 to 2 between two rows."""
        estimator = BoostedTreesRegressor(
            rounds=10, interaction_constraints=groups, method=method, device=device
        ).fit(convert(features), target)
        exchanged = np.hstack([features[::-1, :3], features[:, 3:]])
        differences = estimator.predict(convert(features)) - estimator.predict(convert(exchanged))
        return abs(differences + differences[::-1]).max()

    assert compute_interaction([[0, 1, 2], [3, 4, 5]]) < 1e-4
    assert compute_interaction([[0, 5], [3, 4]]) > 0.5


def test_unlisted_features_follow_the_rule_of_xgboost():
    xgboost = pytest.importorskip("xgboost")
    features, target = datasets.make_table("regression", 1000, level_count=12)
    groups = "[[0, 1], [0, 3, 4]]"
    expected = xgboost.XGBRegressor(n_estimators=10, interaction_constraints=groups, n_jobs=1)
    actual = BoostedTreesRegressor(rounds=10, interaction_constraints=groups, device="cpu")
    np.testing.assert_allclose(
        actual.fit(features, target).predict(features),
        expected.fit(features, target).predict(features),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["user,a"], [{0, 2, 3}, {1}]),
        (["a,b"], [{0, 1}, {2, 3}]),
        (["a,user:0"], [{0, 2}, {1}, {3}]),
    ],
)
def test_embedded_column_stands_for_all_its_features(groups, expected):
    rng = np.random.default_rng(0)
    vectors = datasets.make_random_vectors(key_count=50, dim=2)
    users = rng.choice(vectors.keys, 1000)
    frame = pandas.DataFrame({"user": users, "a": rng.random(1000), "b": rng.random(1000)})
    target = (frame["a"] + frame["b"] + vectors[users].clip(0).sum(axis=1)) ** 2
    estimator = BoostedTreesRegressor(
        rounds=20, embed={"user": vectors}, interaction_constraints=groups, device="cpu"
    )
    paths = collect_path_features(estimator.fit(frame, target).forest_)
    maximal_paths = {path for path in paths if not any(path < other for other in paths)}
    assert maximal_paths == set(map(frozenset, expected))


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["a,b"], {"ab"}),
        (["a,x", "b,x"], {"ax", "bx"}),
        (["x"], set()),
        (["a,b,x"], {"ab", "ax", "bx"}),
    ],
)
def test_derived_features_belong_to_their_categorical_columns(device, groups, expected):
    """Two columns interact if the effect of changing one depends on the other."""
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(30, size=(3, 6000))
    signs = rng.choice([-1, 1], (30, 30))
    target = signs[a, b] + (a % 2 + b % 2) * x / 10
    frame = pandas.DataFrame({"a": a, "b": b, "x": x})
    estimator = BoostedTreesRegressor(
        rounds=10, category_pairs=True, interaction_constraints=groups, device=device
    ).fit(frame, target, categorical=["a", "b"])
    assert estimator.forest_.trees.nodes["feature"].max() >= len(frame.columns)

    def predict_shuffled(*names):
        return estimator.predict(frame.assign(**{name: frame[name].array[::-1] for name in names}))

    interacting_pairs = set()
    for first, second in ("ab", "ax", "bx"):
        effect = predict_shuffled(first) - predict_shuffled()
        conditional_effect = predict_shuffled(first, second) - predict_shuffled(second)
        if abs(effect - conditional_effect).max() > 1e-4:
            interacting_pairs.add(first + second)
    assert interacting_pairs == expected


@pytest.mark.parametrize("member", ["area", 6, -1])
def test_unknown_column_raises(member):
    features, target = datasets.make_table("regression", 50)
    estimator = BoostedTreesRegressor(rounds=1, interaction_constraints=[[0, member]])
    with pytest.raises(InputError, match=f"interaction_constraints names {member!r}, which is not"):
        estimator.fit(features, target)


def test_constraints_are_stored_inherited_and_removable(tmp_path):
    features, labels = datasets.make_table("binary", 600)
    constraints = {"min_child_samples": 40, "interaction_constraints": [[0, 1], [2, 5]]}

    def fit(**options):
        return BoostedTreesClassifier(device="cpu", **options).fit(features, labels)

    path = tmp_path / "model.h5"
    fit(rounds=2, **constraints).save(path)
    assert hpcembed.load(path).interaction_constraints == "[[0, 1], [2, 5]]"
    expected = fit(rounds=4, **constraints).forest_
    datasets.assert_models_bitwise_equal(fit(rounds=2, init=path).forest_, expected)
    model = fit(rounds=2, init=path, min_child_samples=1, interaction_constraints="").forest_
    assert min(count_leaf_rows(model, features)) < 40
    assert any({0, 5} <= path for path in collect_path_features(model))


def test_static_levels_apply_the_constraints(monkeypatch):
    """A CPU that claims to be asynchronous follows the host code path of a GPU."""
    features, labels = datasets.make_table("multiclass", 1000, missing_fraction=0.1)
    estimator = BoostedTreesClassifier(
        rounds=3, min_child_samples=40, interaction_constraints=["0,5", "3,5"], device="cpu"
    )
    expected = estimator.fit(features, labels).forest_
    monkeypatch.setattr(CpuDevice, "is_asynchronous", True)
    datasets.assert_models_bitwise_equal(estimator.fit(features, labels).forest_, expected)
