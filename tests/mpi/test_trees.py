"""Distributed boosted trees, which must equal the trees of a single rank bit for bit."""

import numpy as np
import pandas
import pyarrow
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.readers.options import TableOptions
from hpcembed.trees.prediction import predict_files

parametrize_mode = pytest.mark.parametrize(
    "mode",
    [{}, {"parallel": "feature"}, {"parallel": "voting", "top_k": 99}, {"method": "exact"}],
    ids=["data", "feature", "voting", "exact"],
)


def assert_matches_single_rank(model, features, target, comm, shard_boundaries=None, **row_arrays):
    """Collective. Compare a fit on all rows with a distributed fit on contiguous shards.

    `row_arrays` are keywords of `fit` with one value per row. Both fits validate on their training
    rows. The shards have equal sizes unless `shard_boundaries` is set.
    """

    def fit(features, target, comm, row_arrays):
        validation_set = features, target, None, row_arrays.get("group")
        return model.fit(features, target, valid=validation_set, comm=comm, **row_arrays).forest_

    expected = fit(features, target, None, row_arrays)
    local_rows = np.array_split(np.arange(len(target)), shard_boundaries or comm.size)[comm.rank]
    is_frame = isinstance(features, pandas.DataFrame)
    local_features = features.iloc[local_rows] if is_frame else features[local_rows]
    local_arrays = {name: array[local_rows] for name, array in row_arrays.items()}
    distributed = fit(local_features, target[local_rows], comm, local_arrays)
    datasets.assert_models_bitwise_equal(expected, distributed)
    np.testing.assert_allclose(distributed.history.loss, expected.history.loss, rtol=1e-9)
    np.testing.assert_equal(distributed.history.metrics, expected.history.metrics)


@parametrize_mode
@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
def test_trees_match_single_rank(comm, device, objective, mode):
    features, target = datasets.make_table(objective, 2500, 37, missing_fraction=0.1)
    features[:, 30] = features[:, 0]  # ties between features that different ranks search
    model = datasets.make_tree_estimator(objective, rounds=2, max_depth=4, device=device, **mode)
    assert_matches_single_rank(model, features, target, comm)


@parametrize_mode
@pytest.mark.parametrize("objective", ["quantile", "ranking"])
def test_combined_training_options_match_single_rank(comm, device, objective, mode):
    """Sorting by town leaves each rank without most categories. Each query spans all ranks."""
    frame, target = datasets.make_mixed_table(objective)
    order = np.argsort(frame["town"].cat.codes.to_numpy())
    weights = np.random.default_rng(0).uniform(-0.1, 2, len(order)).clip(min=0)
    row_arrays = {"sample_weight": weights}
    if objective == "ranking":
        row_arrays["group"] = np.arange(len(order)) % 97
    model = datasets.make_tree_estimator(
        objective,
        rounds=2,
        gamma=0.01,
        max_leaves=12,
        subsample=0.8,
        column_sample_by_level=0.7,
        monotone="c=1",
        valid_fraction=0.2,
        device=device,
        **mode,
    )
    frame = frame.astype({"town": object})
    assert_matches_single_rank(model, frame.iloc[order], target[order], comm, **row_arrays)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_sparse_shards_match_single_rank(comm, device, method):
    features, target = datasets.make_table("ranking", 2000, 50, missing_fraction=0.8)
    model = BoostedTreesRegressor(rounds=2, method=method, device=device)
    assert_matches_single_rank(
        model, datasets.convert_to_csr(features), target, comm, group=np.arange(2000) // 30
    )


def test_auc_is_computed_over_all_shards(comm, device):
    features, target = datasets.make_table("binary")
    model = BoostedTreesClassifier(rounds=4, metric="auc,accuracy", device=device)
    order = np.argsort(model.fit(features, target).predict_proba(features)[:, 1])
    assert_matches_single_rank(model, features[order], target[order], comm)


def test_voting_reduces_communication_and_handles_locally_empty_leaves(comm, device):
    features, target = datasets.make_table("regression", 4000, 200)
    local_rows = np.array_split(np.argsort(features[:, 0]), comm.size)[comm.rank]

    def fit_history(parallel):
        model = BoostedTreesRegressor(
            rounds=6, max_depth=4, top_k=4, parallel=parallel, device=device
        )
        return model.fit(features[local_rows], target[local_rows], comm=comm).history_

    data_history = fit_history("data")
    voting_history = fit_history("voting")
    assert (np.diff(voting_history.loss) < 0).all()
    assert voting_history.loss[-1] < 1.15 * data_history.loss[-1]
    assert 0 < 10 * voting_history.bytes_sent.sum() < data_history.bytes_sent.sum()


def test_sampled_bin_edges_and_deep_trees_match_single_rank(comm, device):
    features, target = datasets.make_table("regression", 300_000, 3)
    model = BoostedTreesRegressor(rounds=1, max_depth=11, device=device)
    assert_matches_single_rank(model, features, target * 1e4 + 1e6, comm)


@parametrize_mode
def test_shards_may_be_empty_or_lack_classes(comm, device, mode):
    features, target = datasets.make_table("multiclass", 900)
    order = np.argsort(target)
    labels = np.array(["a", "bb", "ccc", "dddd"], object)[target[order]]
    model = BoostedTreesClassifier(rounds=2, device=device, **mode)
    shard_boundaries = [0, 100, 101][: comm.size - 1]
    assert_matches_single_rank(model, features[order], labels, comm, shard_boundaries)


@parametrize_mode
def test_rank_count_may_exceed_row_and_feature_counts(comm, device, mode):
    model = BoostedTreesRegressor(rounds=2, device=device, **mode)
    assert_matches_single_rank(model, np.float32([[1], [2]]), np.float32([3, 5]), comm)


def test_files_are_sharded_in_order(comm, communicator, shared_directory, device):
    features, target = datasets.make_table("binary", missing_fraction=0.1)
    if communicator.is_root:
        datasets.write_csv_table(shared_directory / "1.csv", features[:7], target[:7])
        datasets.write_csv_table(shared_directory / "2.csv", features[7:], target[7:])
    model = BoostedTreesClassifier(rounds=2, device=device)
    expected = model.fit(features, target).forest_
    distributed = model.fit(shared_directory, "y", comm=comm).forest_
    datasets.assert_models_bitwise_equal(expected, distributed)


def test_column_type_is_inferred_from_all_shards(comm, communicator, shared_directory):
    values = [1, ""] * 9 + ["a", "b"] * 9
    lines = [f"{value},{row // 7},{row % 3}\n" for row, value in enumerate(values)]
    table_path = shared_directory / "table.csv"
    communicator.bcast_from_root(lambda: table_path.write_text("mixed,query,y\n" + "".join(lines)))
    model = BoostedTreesRegressor(rounds=2, min_child_weight=0, device="cpu")
    expected = model.fit(shared_directory, "y", group="query").forest_
    distributed = model.fit(shared_directory, "y", group="query", comm=comm).forest_
    datasets.assert_models_bitwise_equal(expected, distributed)
    assert distributed.schema.categories[0].tolist() == ["1", "a", "b"]


def test_shard_of_only_missing_value_tokens_matches_single_rank(comm):
    frame = pandas.DataFrame({"pain": ["None"] * 30 + ["Mild", "Severe", None] * 9})
    target = np.append(np.ones(30), [2, 3, 4] * 9)
    assert_matches_single_rank(BoostedTreesRegressor(rounds=2, device="cpu"), frame, target, comm)


@parametrize_mode
def test_custom_objective_matches_single_rank(comm, device, mode):
    model = BoostedTreesRegressor(rounds=2, device=device, **mode)
    model.objective = lambda labels, margins: (np.tanh(margins - labels), 1)
    assert_matches_single_rank(model, *datasets.make_table("regression"), comm)


def test_libsvm_queries_are_not_split_across_ranks(comm, communicator, shared_directory):
    def write_files():
        lines = [f"{row % 3} {row // 9}:1 9:{row % 4}\n" for row in range(40)]
        (shared_directory / "table").write_text("".join(lines))
        (shared_directory / "table.query").write_text("3 30 7")

    communicator.bcast_from_root(write_files)
    model = BoostedTreesRegressor(rounds=2, min_child_weight=0, device="cpu")
    expected = model.fit(shared_directory).forest_
    distributed = model.fit(shared_directory, comm=comm).forest_
    datasets.assert_models_bitwise_equal(expected, distributed)


def test_invalid_field_in_last_shard_raises_on_all_ranks(comm, communicator, shared_directory):
    table_path = shared_directory / "table.csv"
    communicator.bcast_from_root(lambda: table_path.write_text("a,y\n" + "1,2\n" * 99 + "oops,2\n"))
    with pytest.raises(InputError, match="line 101: 'oops'"):
        BoostedTreesRegressor(device="cpu").fit(table_path, "y", comm=comm)


@pytest.mark.parametrize(
    ("rank_1_overrides", "message"),
    [
        ({"rounds": 3}, "same rounds"),
        ({"rounds": 0}, "at least 1"),
        ({"X": pyarrow.table({"b": [1, 2], "a": [3, 4]})}, "same features"),
        ({"X": "table.csv", "y": "y"}, "same paths"),
        ({"X": None}, "X must be an array"),
        ({"X": np.eye(2)}, "same table type"),
        ({"y": None}, "no target"),
    ],
)
def test_mismatched_arguments_raise_on_all_ranks(comm, rank_1_overrides, message):
    arguments = {"X": pyarrow.table({"a": [1, 2], "b": [3, 4]}), "y": [0, 1], "rounds": 2}
    if comm.rank == 1:
        arguments |= rank_1_overrides
    model = BoostedTreesRegressor(rounds=arguments.pop("rounds"), device="cpu")
    with pytest.raises(InputError, match=message):
        model.fit(**arguments, comm=comm)


def test_ranking_prediction_scores_match_single_rank(comm, communicator, shared_directory, device):
    lines = [f"{row % 11},{row % 7},{row % 3}\n" for row in range(200)]
    table_path = shared_directory / "table.csv"
    model_path = shared_directory / "model.h5"
    communicator.bcast_from_root(lambda: table_path.write_text("x,query,y\n" + "".join(lines)))
    model = datasets.make_tree_estimator("ranking", rounds=2, min_child_weight=0, device=device)
    communicator.bcast_from_root(lambda: model.fit(table_path, "y", group="query").save(model_path))

    def compute_scores(output_name, comm):
        output_path = shared_directory / output_name
        options = TableOptions(device=device)
        return predict_files(model_path, [table_path], output_path, True, options, comm)

    expected = compute_scores(f"{comm.rank}.h5", None)
    assert expected
    assert compute_scores("all.h5", comm) == pytest.approx(expected)
