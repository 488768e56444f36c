"""Stored models whose datasets contradict each other."""

import numpy as np
import pandas
import pytest
from support.edited_files import DELETE, edit_file, replace_element
from support.processes import run_cli

import hpcembed
from hpcembed import InputError

ROWS = np.arange(300)
FRAME = pandas.DataFrame({"x": ROWS % 7, "town": np.array(["a", "b", "c", "d"])[ROWS % 4]})
LABELS = (ROWS % 4 + (ROWS % 7 > 3)) % 3


@pytest.fixture
def path(tmp_path):
    estimator = hpcembed.BoostedTreesClassifier(rounds=2, max_depth=2, device="cpu")
    estimator.fit(FRAME, LABELS).save(tmp_path / "model.h5")
    return tmp_path / "model.h5"


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("tree_starts", lambda starts: np.append(starts, starts[-1]), "must increase from 0"),
        ("tree_starts", lambda starts: starts[:-1], "must increase from 0"),
        ("tree_starts", lambda starts: starts[1:], "must increase from 0"),
        ("tree_starts", lambda starts: np.delete(starts, 2), "an even node count"),
        ("tree_starts", lambda starts: np.delete(starts, [2, 3]), "4 trees"),
        ("nodes/feature", replace_element(0, -1), "node 0 has left=1 and feature=-1"),
        ("nodes/feature", replace_element(-1, 0), "has left=-1 and feature=0"),
        ("nodes/left", replace_element(0, 0), "node 0 has left=0"),
        ("nodes/left", replace_element(0, 3), "two parents"),
        ("nodes/categories", DELETE, "sums to 0"),
        ("category_codes", lambda codes: codes[1:], "/nodes/categories sums to"),
        ("category_codes", replace_element(0, 4), "has no label"),
        ("category_codes", replace_element(0, -1), "has no label"),
        ("categories/1", DELETE, "has no label"),
        ("categories/2", [1], "/categories/2 names none of the 2 features"),
        ("categories/x", [1], "/categories/x names none"),
        ("numbers/0/x", 1, "/numbers/0/x is not a dataset of a model"),
        ("feature_names", ["x", "x"], "/feature_names repeats a name"),
        ("feature_count", 2**31 - 1, "/importances does not have a value for each"),
        ("feature_names", ["x"], "/feature_names has 1 names"),
        ("intercept", [0.0], "/intercept has 1 values, but there are 3 outputs"),
        ("intercept", [0, 0, 1e300], "predictions overflow"),
        ("nodes/value", lambda values: np.full_like(values, 3e38), "predictions overflow"),
        ("classes", DELETE, "/classes must exist only for classification"),
        ("classes", [0, 1, 1], "3 labels, 2 of them distinct"),
    ],
)
def test_inconsistent_model_is_reported_as_damaged(path, name, edit, message):
    with pytest.raises(InputError, match=f"model.h5 is damaged: .*{message}"):
        hpcembed.load(edit_file(path, {name: edit}))


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("params/quantile", "0.3", "a single quantile must be a number"),
        ("params/tweedie_power", 1.0, "above 1 and below 2"),
        ("params/has_offset", DELETE, "has_offset must be true"),
        ("params/target_0", 0.5, "a column name for each of the 2 targets"),
        ("params/target_1", DELETE, "a column name for each of the 2 targets"),
        ("targets", ["y", "y"], "/targets repeats a name"),
    ],
)
def test_inconsistent_outputs_are_reported_as_damaged(tmp_path, name, edit, message):
    frame = FRAME.assign(y=LABELS, z=ROWS % 5, log_exposure=ROWS % 2)
    estimator = hpcembed.BoostedTreesRegressor(objective="tweedie", rounds=1, device="cpu")
    estimator.fit(frame, ["y", "z"], offset="log_exposure").save(tmp_path / "model.h5")
    with pytest.raises(InputError, match=f"model.h5 is damaged: .*{message}"):
        hpcembed.load(edit_file(tmp_path / "model.h5", {name: edit}))


def test_command_exits_with_2_for_damaged_model(path, tmp_path):
    edit_file(path, {"tree_starts": lambda starts: np.append(starts, starts[-1])})
    FRAME.to_csv(tmp_path / "table.csv", index=False)
    arguments = ("predict", path, tmp_path / "table.csv", "-o", tmp_path / "predictions.csv")
    assert "is damaged" in run_cli(*arguments, expected_exit_code=2).stderr


def test_model_with_renamed_classes_and_detached_subtrees_predicts(path):
    trees = hpcembed.load(path).forest_.trees
    roots = trees.starts[:-1]
    edits = dict.fromkeys(["nodes/left", "nodes/feature"], replace_element(roots, -1))
    edits |= dict.fromkeys(["nodes/categories", "category_codes"], DELETE)
    edits |= {"classes": ["z", "y", "x"], "intercept": [0.0, 9.0, 0.0]}
    assert set(hpcembed.load(edit_file(path, edits)).predict(FRAME)) == {"y"}


def test_importances_of_overflowed_float64_gains_sum_to_one(path):
    edit_file(path, {"nodes/gain": lambda gains: np.full(gains.shape, np.inf)})
    assert hpcembed.load(path).feature_importances_.sum() == pytest.approx(1)
