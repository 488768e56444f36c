"""Categorical columns in NumPy and CuPy arrays."""

import numpy as np
import pytest
from support import datasets

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor


def test_gpu_arrays_support_categorical_columns(device):
    cupy = pytest.importorskip("cupy") if device == "cuda" else pytest.skip("needs a GPU array")
    features, target = datasets.make_table("regression", level_count=12, missing_fraction=0.1)
    features = features * 3
    model = BoostedTreesRegressor(rounds=3, device=device)
    expected = model.fit(features, target, categorical=[3]).predict(features)
    model.fit(cupy.asarray(features), cupy.asarray(target), cupy.ones(len(target)), categorical=[3])
    assert np.array_equal(model.predict(cupy.asarray(features)), expected)


def test_string_column_may_span_several_arrow_chunks():
    labels = np.array(["a" * 40, "b" * 40] * 220_000)
    model = BoostedTreesClassifier(rounds=1, device="cpu")
    model.fit(labels[:, None], labels, categorical=[0])
    assert model.score(labels[:2, None], labels[:2]) == 1


def test_float16_category_labels_match_float32():
    labels = np.arange(90) % 3 / 2
    estimator = BoostedTreesRegressor(rounds=1, device="cpu")
    models = (
        estimator.fit(labels.astype(dtype)[:, None], labels, categorical=[0]).forest_
        for dtype in (np.float16, np.float32)
    )
    datasets.assert_models_bitwise_equal(*models)
