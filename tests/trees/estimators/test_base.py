"""The estimators' interface: accepted input, persistence and scikit-learn compatibility."""

import pickle

import numpy as np
import pandas
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import datasets

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, InputError


@parametrize_with_checks([BoostedTreesClassifier(), BoostedTreesRegressor()])
def test_passes_scikit_learn_estimator_check(estimator, check):
    check(estimator)


def test_cross_validation_scores_are_high():
    features, target = datasets.make_table("binary")
    scores = cross_val_score(BoostedTreesClassifier(rounds=30), features, target, cv=2)
    assert scores.min() > 0.8


def test_grid_search_over_pipeline_can_be_pickled():
    features, target = datasets.make_table("binary", missing_fraction=0.1)
    pipeline = make_pipeline(StandardScaler(), BoostedTreesClassifier(rounds=20))
    search = GridSearchCV(pipeline, {"boostedtreesclassifier__max_depth": [1, 5]}, cv=2)
    search = pickle.loads(pickle.dumps(search.fit(features, target)))
    assert search.best_estimator_[-1].max_depth == 5
    assert search.score(features, target) > 0.85


def test_fits_one_row_with_one_feature(device):
    estimator = BoostedTreesRegressor(rounds=2, device=device).fit([[1.0]], [3.5])
    assert estimator.predict([[0.0], [np.nan]]).tolist() == [3.5, 3.5]
    assert estimator.predict(np.empty((0, 1))).shape == (0,)


def test_gpu_arrays_give_same_model_as_host_arrays(device):
    cupy = pytest.importorskip("cupy") if device == "cuda" else pytest.skip("needs a GPU array")
    features, target = datasets.make_table("binary")
    gpu_features = cupy.asfortranarray(cupy.asarray(features, np.float64))
    estimator = BoostedTreesClassifier(rounds=3, device=device)
    from_gpu = clone(estimator).fit(gpu_features, cupy.asarray(target))
    from_host = estimator.fit(features, target)
    datasets.assert_models_bitwise_equal(from_gpu.forest_, from_host.forest_)
    assert np.array_equal(from_gpu.predict_proba(gpu_features), from_host.predict_proba(features))


def test_data_frames_and_masked_arrays_give_same_model_as_plain_arrays():
    features, target = datasets.make_table("binary", feature_count=3, missing_fraction=0.2)
    frame = pandas.DataFrame(features).convert_dtypes().assign(note="text")
    masked = np.ma.array(np.nan_to_num(features), mask=np.isnan(features))
    estimator = BoostedTreesClassifier(rounds=3, device="cpu")
    expected = clone(estimator).fit(features, target)
    estimator.fit(masked, target)
    datasets.assert_models_bitwise_equal(estimator.forest_, expected.forest_)
    estimator.fit(frame, target, ignore=["note"])
    datasets.assert_models_bitwise_equal(estimator.forest_, expected.forest_)
    reordered_frame = frame[[2, 0, 1]]
    assert np.array_equal(
        estimator.predict_proba(reordered_frame), expected.predict_proba(features)
    )


def test_string_labels_are_preserved_by_saving_and_pickling(tmp_path):
    features, target = datasets.make_table("multiclass")
    labels = np.array(["None", "bad", "good", "très"])[target]
    table_path = datasets.write_csv_table(tmp_path / "table.csv", features, labels)
    estimator = BoostedTreesClassifier(rounds=20, device="cpu").fit(table_path, "y")
    estimator.save(tmp_path / "model.h5")
    assert estimator.score(features, labels) > 0.8
    for restored in (hpcembed.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(estimator))):
        assert restored.get_params()["rounds"] == 20
        assert restored.predict(table_path).tolist() == estimator.predict(features).tolist()


def test_loaded_estimator_does_not_inherit_parallel_mode_or_transport(tmp_path):
    features, target = datasets.make_table("regression")
    BoostedTreesRegressor(rounds=1, device="cpu").fit(features, target).save(tmp_path / "model.h5")
    estimator = hpcembed.load(tmp_path / "model.h5")
    assert (estimator.parallel, estimator.transport) == ("auto", "auto")
    assert estimator.set_params(method="exact").fit(features, target).score(features, target) > 0


@pytest.mark.parametrize(
    ("estimator_class", "features", "target", "message"),
    [
        (BoostedTreesRegressor, [[1], [2]], [1, np.nan], "missing"),
        (BoostedTreesRegressor, [[1], [2]], ["a", "b"], "target of numbers"),
        (BoostedTreesRegressor, [[1], [2]], [1], "but the table has 2 rows"),
        (BoostedTreesRegressor, [1, 2], [1, 2], "2 dimensions"),
        (BoostedTreesRegressor, [["a"]], [1], "array of numbers"),
        (BoostedTreesRegressor, np.empty((0, 2)), [], "0 rows"),
        (BoostedTreesClassifier, [[1], [2]], [1, 1], "only one class"),
        (BoostedTreesClassifier, [[1], [2]], ["a", np.nan], "mixes text"),
        (BoostedTreesClassifier, [[1], [2], [3]], [0.1, 0.2, 0.3], "non-integer values"),
    ],
)
def test_invalid_input_raises_descriptive_error(estimator_class, features, target, message):
    with pytest.raises(InputError, match=message):
        estimator_class(device="cpu").fit(features, target)


def test_predict_rejects_different_feature_count():
    estimator = BoostedTreesRegressor(rounds=1, device="cpu").fit([[1, 2]], [1])
    with pytest.raises(InputError, match=r"has 1 features, but .* is expecting 2"):
        estimator.predict([[1]])


def test_predict_ignores_the_seed():
    features, target = datasets.make_table("regression")
    model = BoostedTreesRegressor(rounds=2, device="cpu").fit(features, target)
    expected = model.predict(features)
    assert np.array_equal(model.set_params(seed=None).predict(features), expected)
