"""CuPy input takes its own paths through the readers, and must give the model that NumPy gives."""

import numpy as np
import pytest

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor

ROW_COUNT = 300_000  # more than the binning sample
RNG = np.random.default_rng(0)
X = RNG.random((ROW_COUNT, 3))
Y = X[:, 0] + RNG.normal(0, 0.1, ROW_COUNT)
INTEGERS = (100 * X).astype(np.int64)
CASES = {
    "float64": {"X": X},
    "large float64": {"X": INTEGERS + 2e9},
    "nanoseconds": {"X": INTEGERS + 1_700_000_000 * 10**9},
    "beyond float32": {"X": X * 1e40},
    "rare values": {"X": np.where(X > 0.9999, X, 0), "y": 1000 * (X[:, 0] > 0.99995) + Y},
    "zeros and NaN": {"X": np.where(X > 0.9, np.nan, X.round(1)).astype(np.float32)},
    "small target": {"y": 1e-9 * Y},
    "integer weights": {"sample_weight": np.where(X[:, 1] > 0.98, 16, 1)},
    "fractional weights": {"sample_weight": X[:, 1]},
    "groups": {"group": np.arange(ROW_COUNT) // 10},
    "relevance grades": {"y": INTEGERS[:, 0] // 25, "group": np.arange(ROW_COUNT) // 10},
    "stratified classes": {"y": Y > 0.8},
    "offsets": {"offset": X[:, 1]},
    "offsets of classes": {"y": Y > 0.8, "offset": X[:, 1]},
    "several targets": {"y": np.stack([Y, X[:, 1]], axis=1), "offset": X[:, 2]},
    "categories": {"X": INTEGERS.astype(np.float32), "categorical": [0, 1]},
}


@pytest.mark.parametrize("case", CASES)
def test_cupy_input_gives_same_predictions_as_numpy_input(device, case):
    if device != "cuda":
        pytest.skip("requires a GPU")
    cupy = pytest.importorskip("cupy")
    arguments = {"X": X.astype(np.float32), "y": Y} | CASES[case]
    gpu_arguments = {
        name: cupy.asarray(value) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }
    is_classification = arguments["y"].dtype == bool
    estimator_class = BoostedTreesClassifier if is_classification else BoostedTreesRegressor
    estimator = estimator_class(rounds=5, valid_fraction=0.1, device=device)
    expected = estimator.fit(**arguments).predict(arguments["X"], offset=arguments.get("offset"))
    assert len(np.unique(expected)) > 1
    estimator.fit(**gpu_arguments)
    predictions = estimator.predict(gpu_arguments["X"], offset=gpu_arguments.get("offset"))
    np.testing.assert_array_equal(predictions, expected)
