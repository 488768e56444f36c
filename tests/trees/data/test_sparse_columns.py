"""Sparse tables in which few of the features occur."""

import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse

import hpcembed
from hpcembed import BoostedTreesRegressor, InputError


def make_matrix(columns, column_count):
    """Return a matrix with the same entries for any four `columns`, and a target."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(500, 4)) * (rng.random((500, 4)) < 0.6)
    entries = scipy.sparse.coo_array(values)
    coordinates = entries.row, np.array(columns)[entries.col]
    matrix = scipy.sparse.coo_array((entries.data, coordinates), (500, column_count))
    return matrix, values @ [1, 2, 3, 4]


@pytest.mark.parametrize("method", ["exact", "hist"])
def test_empty_columns_do_not_change_the_model(device, method):
    columns = [3, 2**24, 2**30, 2**31 - 2]
    results = []
    for indices in (range(4), columns):
        matrix, target = make_matrix(indices, indices[-1] + 1)
        options = {"column_sample_by_tree": 0.8, "monotone": {indices[1]: -1}, "rounds": 4}
        model = BoostedTreesRegressor(method=method, valid_fraction=0.2, device=device, **options)
        model.fit(matrix, target)
        importances = [model.importances().get(str(index), 0) for index in indices]
        results.append([*model.predict(matrix), *model.history_.metrics["rmse"], *importances])
    np.testing.assert_allclose(*results, rtol=1e-12)


@pytest.mark.parametrize("method", ["exact", "hist"])
@pytest.mark.parametrize("index", [2**24, 2**27 - 1])
def test_memory_follows_the_features_that_occur(device, tmp_path, method, index):
    table_path, model_path = tmp_path / "train.svm", tmp_path / "model.h5"

    def train_and_use_model(index):
        table_path.write_text(f"1 1:1 {index}:1\n0 1:1\n")
        options = {"column_sample_by_level": 0.5, "checkpoint": tmp_path / f"{index}.h5"}
        model = BoostedTreesRegressor(rounds=30, method=method, device=device, **options)
        model.fit(table_path, valid=table_path).save(model_path)
        model = hpcembed.load(model_path)
        model.export(tmp_path / "model.json")
        np.testing.assert_allclose(model.predict(table_path), [1, 0], atol=0.2)
        assert hpcembed.inspect(model_path)["importances"] == {str(index): 1}
        assert model.importances()[str(index)] == 1
        return model

    train_and_use_model(2**21)  # imports and compiles, which would count as allocations
    tracemalloc.start()
    try:
        model = train_and_use_model(index)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**24
    assert model.feature_importances_[index] == 1
    with h5py.File(model_path) as file:
        assert file["sparse_importances/features"][:].tolist() == [index]


def test_matrix_without_entries_predicts_the_mean(device):
    matrix = scipy.sparse.csr_array((4, 2**30))
    model = BoostedTreesRegressor(rounds=2, device=device).fit(matrix, [1, 2, 3, 6])
    assert model.predict(matrix).tolist() == [3] * 4


def test_column_limits_are_stated_exactly():
    model = BoostedTreesRegressor(rounds=1, max_depth=1, device="cpu")
    with pytest.raises(InputError, match="2,147,483,648 columns; the maximum is 2,147,483,647"):
        model.fit(scipy.sparse.csr_array((2, 2**31)), [0, 1])
    values = np.ones((2, 65_537))
    with pytest.raises(InputError, match="at most 65,536 sparse features, but 65,537 occur"):
        model.fit(scipy.sparse.csr_array(values), [0, 1])
    values[:, 7] = 0
    assert model.fit(scipy.sparse.csr_array(values), [0, 1]).n_features_in_ == 65_537
