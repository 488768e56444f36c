"""The selection of the objective."""

import numpy as np
import pyarrow.parquet
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.training.inputs import TableSource
from hpcembed.trees.training.trainer import train_model


def test_classifier_with_groups_does_not_select_ranking():
    estimator = BoostedTreesClassifier(rounds=1, device="cpu").fit([[1], [2]], [0, 1], group=[2])
    assert estimator.forest_.objective.name == "binary"


def test_regressor_rejects_classification_objective():
    with pytest.raises(InputError, match="does not support objective='binary'"):
        BoostedTreesRegressor(objective="binary", device="cpu").fit([[1], [2]], [0, 1])


def test_binary_objective_rejects_three_classes():
    with pytest.raises(InputError, match="needs 2 classes, but the target has 3"):
        BoostedTreesClassifier(objective="binary", device="cpu").fit([[1], [2], [3]], [0, 1, 2])


def test_quantile_option_selects_quantile_objective():
    features, target = datasets.make_table("regression")
    estimator = BoostedTreesRegressor(quantile=0.9, rounds=9, device="cpu").fit(features, target)
    assert np.mean(target <= estimator.predict(features)) == pytest.approx(0.9, abs=0.03)
    with pytest.raises(InputError, match=r"quantile=0\.9 needs objective='quantile'"):
        estimator.set_params(objective="regression").fit(features, target)


def test_continued_training_inherits_objective_and_rejects_changes():
    table = datasets.make_table("regression", 100)
    initial = BoostedTreesRegressor(quantile=0.9, rounds=1, device="cpu").fit(*table)
    options = {"init": initial, "rounds": 1, "device": "cpu"}
    params = BoostedTreesRegressor(**options).fit(*table).forest_.params
    assert (params["objective"], params["quantile"]) == ("quantile", 0.9)
    with pytest.raises(InputError, match=r"quantile=0\.9, which cannot change to 0\.2"):
        BoostedTreesRegressor(quantile=0.2, **options).fit(*table)
    with pytest.raises(InputError, match="objective='quantile', which cannot change"):
        BoostedTreesRegressor(objective="absolute", **options).fit(*table)


@pytest.mark.parametrize(
    "transform",
    [lambda y: y + 15, lambda y: y * 1000, lambda y: np.round(y * 5), lambda y: np.round(y + 40)],
    ids=["fractions_below_31", "large", "negative_integers", "integers_above_31"],
)
def test_regressor_with_groups_predicts_on_scale_of_target(device, transform):
    features, signal = datasets.make_table("regression")
    target = transform(signal)
    estimator = BoostedTreesRegressor(rounds=30, valid_fraction=0.2, device=device)
    estimator.fit(features, target, group=np.arange(len(target)) // 10)
    assert estimator.score(features, target) > 0.8


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 2, 1, 0, 3, 3], "ranking"),
        ([0, 1, 1, 0, 0, 1], "ranking"),
        ([0.5, 2.25, 1, 0, 3, 3], "regression"),
        ([-1, 1, 1, -1, -1, 1], "binary"),
        ([0, 0, 1, 1, 0, 0], "binary"),  # no group has two rows to order
    ],
)
@pytest.mark.parametrize("file_format", ["csv", "libsvm"])
def test_groups_select_ranking_only_for_relevance_grades(tmp_path, labels, expected, file_format):
    path = tmp_path / f"table.{file_format}"
    if file_format == "csv":
        rows = [f"{row},q{row // 2},{label}\n" for row, label in enumerate(labels)]
        path.write_text("".join(["x,query,y\n", *rows]))
        source = TableSource(path, "y", group="query")
    else:
        path.write_text("".join(f"{y} qid:{row // 2} 1:{row}\n" for row, y in enumerate(labels)))
        source = TableSource(path)
    assert train_model(source, TreeOptions(rounds=1, device="cpu")).objective.name == expected


def test_string_target_with_groups_selects_classification():
    source = TableSource([[1], [2], [3], [4]], ["a", "b", "a", "b"], group=[2, 2])
    assert train_model(source, TreeOptions(rounds=1, device="cpu")).objective.name == "binary"


@pytest.mark.parametrize("first_label", [2**24, 2**53, -(2**63), 2**64 - 3])
def test_large_integer_labels_are_distinct_classes(device, first_label):
    target = np.array([first_label + index for index in range(3)]).repeat(20)
    features = np.arange(60)[:, None]
    estimator = BoostedTreesClassifier(rounds=3, device=device).fit(features, target)
    assert estimator.predict(features).tolist() == target.tolist()


def test_large_integer_labels_in_parquet_are_distinct_classes(tmp_path):
    labels = [-(2**63), 2**53, 2**53 + 1, 2**63 - 1]
    path = tmp_path / "table.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"x": [1, 2, 3, 4], "y": labels}), path)
    estimator = BoostedTreesClassifier(rounds=1, device="cpu").fit(path, "y")
    assert estimator.classes_.tolist() == labels


def test_class_labels_that_float64_may_have_merged_are_rejected(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(f"x,y\n1,5\n2,{2**53}\n3,{2**53 + 1}\n")
    with pytest.raises(InputError, match=r"labels of 2\^53 or more"):
        train_model(TableSource(path, "y"), TreeOptions(device="cpu"))
