"""Training and prediction on sparse columns whose values float32 would merge."""

import numpy as np
import pytest
import scipy.sparse
from support.fine_columns import LEVEL_COUNT, LEVELS, make_column

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor

OPTIONS = {"rounds": 10, "max_depth": LEVEL_COUNT}


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("name", LEVELS)
def test_sparse_matrix_and_libsvm_file_separate_adjacent_values(tmp_path, name, method):
    column, target = make_column(name)
    matrix = scipy.sparse.csr_array(column[:, None])
    model = BoostedTreesClassifier(method=method, **OPTIONS)
    assert model.fit(matrix, target).score(matrix, target) == 1
    assert np.array_equal(matrix.data, column[column != 0])
    path = tmp_path / "table.svm"
    rows = zip(target, column.tolist(), strict=True)
    path.write_text("".join(f"{label} 3:{value!r}\n" for label, value in rows))
    assert model.fit(path).score(path, target) == 1


@pytest.mark.parametrize("is_trained_on_sparse", [False, True])
@pytest.mark.parametrize("name", ["sentinels", "tiny"])
def test_sparse_and_dense_forms_predict_equally(device, name, is_trained_on_sparse):
    column, _ = make_column(name)
    dense = np.column_stack([column, np.arange(len(column)) % 2])
    sparse = scipy.sparse.csr_array(dense)
    target = LEVELS[name].searchsorted(column)
    model = BoostedTreesRegressor(rounds=30, device=device)
    model.fit(sparse if is_trained_on_sparse else dense, target)
    np.testing.assert_array_equal(model.predict(sparse), model.predict(dense))
    np.testing.assert_allclose(model.predict(dense), target, atol=0.1)
