"""Dense input to a model that was trained on sparse input, and the reverse."""

import h5py
import numpy as np
import pandas
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file
from support import datasets

import hpcembed
from hpcembed import BoostedTreesRegressor, InputError

ROW_COUNT = 600
SIGNAL, COMPLETE, UNUSED = 0, 2, 3  # feature indices


def make_table():
    """Return dense features, most with many zeros, and a target that depends on which are 0."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(ROW_COUNT, 4)).astype(np.float32)
    is_zero = rng.random(features.shape) < [0.5, 0.5, 0, 0.5]
    features[is_zero] = 0
    return features, 9 * is_zero[:, 0] + 6 * is_zero[:, 1] + 3 * np.sign(features[:, :3]).sum(
        axis=1
    )


def store_zero(features, feature):
    """Return the sparse form of `features`, in which one entry of `feature` is a stored zero."""
    matrix = scipy.sparse.csc_array(features)
    matrix.data[matrix.indptr[feature]] = 0
    return matrix


@pytest.fixture
def model(device):
    return BoostedTreesRegressor(rounds=3, gamma=20, device=device)


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("feature", [COMPLETE, UNUSED])
def test_unambiguous_stored_zero_gives_the_sparse_predictions(
    model, tmp_path, sparse_format, feature
):
    features, target = make_table()
    matrix = store_zero(features, feature).asformat(sparse_format)
    expected = model.fit(matrix, target).predict(matrix)
    model.save(tmp_path / "model.h5")
    sparse_frame = pandas.DataFrame.sparse.from_spmatrix(matrix)
    for estimator in (model, hpcembed.load(tmp_path / "model.h5")):
        for table in (matrix.toarray(), pandas.DataFrame(matrix.toarray()), sparse_frame):
            np.testing.assert_array_equal(estimator.predict(table), expected)


def test_ambiguous_zeros_raise_unless_nan_marks_the_absent_entries(model):
    features, target = make_table()
    matrix = store_zero(features, SIGNAL)
    expected = model.fit(matrix, target).predict(matrix)
    dense = matrix.toarray()
    with pytest.raises(InputError, match=r"zeros of feature 0 are ambiguous.*eliminate_zeros"):
        model.predict(dense)
    rows = dense[:, SIGNAL] != 0
    np.testing.assert_array_equal(model.predict(dense[rows]), expected[rows])
    np.testing.assert_array_equal(model.predict(np.where(features, dense, np.nan)), expected)


def test_stored_nan_does_not_make_zeros_unambiguous(model):
    features, target = make_table()
    features[5, COMPLETE] = np.nan
    matrix = store_zero(features, SIGNAL)
    with pytest.raises(InputError, match="zeros of feature 0 are ambiguous"):
        model.fit(matrix, target).predict(matrix.toarray())


def test_unsorted_duplicates_that_cancel_are_a_stored_zero(model):
    features, target = make_table()
    entries = scipy.sparse.coo_array(features)
    coordinates = np.append(entries.row, entries.row[0]), np.append(entries.col, entries.col[0])
    values = np.append(entries.data, -entries.data[0])
    matrix = scipy.sparse.coo_array((values, coordinates), features.shape)
    with pytest.raises(InputError, match=f"zeros of feature {entries.col[0]} are ambiguous"):
        model.fit(matrix, target).predict(matrix.toarray())


def test_zero_in_libsvm_file_is_a_stored_zero(model, tmp_path):
    features, target = make_table()
    path = tmp_path / "train.svm"
    dump_svmlight_file(features, target, str(path))
    path.write_text(path.read_text() + "0 3:0\n")
    expected = model.fit(path).predict(path)[:-1]
    np.testing.assert_array_equal(model.predict(features), expected)
    path.write_text(path.read_text() + "0 0:0\n")
    with pytest.raises(InputError, match="zeros of feature 0 are ambiguous"):
        model.fit(path).predict(features)


def test_dense_training_table_with_nan_predicts_its_sparse_forms(model):
    features, target = make_table()
    features[::9, [SIGNAL, COMPLETE]] = np.nan
    target[::9] = -20
    expected = model.fit(features, target).predict(features)
    for matrix in (scipy.sparse.csr_array(features), datasets.convert_to_csr(features)):
        np.testing.assert_array_equal(model.predict(matrix), expected)
    rows = (features[:, SIGNAL] > 0) | (features[:, SIGNAL] < 0)
    matrix = scipy.sparse.csr_array(features[rows])
    np.testing.assert_array_equal(model.predict(matrix), expected[rows])
    with pytest.raises(InputError, match="absent entries of feature 0 are ambiguous"):
        model.predict(scipy.sparse.csr_array(features[1::9]))


def test_validation_set_and_init_table_may_have_the_other_form(model, device):
    features, target = make_table()
    matrix = store_zero(features, COMPLETE)
    forms = [(matrix, target), (matrix.toarray(), target)]
    metrics = model.fit(matrix, target, valid=forms).history_.metrics
    np.testing.assert_array_equal(metrics["rmse_1"], metrics["rmse_2"])
    continued = BoostedTreesRegressor(rounds=2, init=model, device=device)
    datasets.assert_models_bitwise_equal(*(continued.fit(*form).forest_ for form in forms))
    with pytest.raises(InputError, match="validation set 1: the zeros of feature 0 are ambiguous"):
        model.fit(store_zero(features, SIGNAL), target, valid=(features, target))


def test_init_table_adds_its_stored_zeros_to_the_model(model, device):
    features, target = make_table()
    model.fit(scipy.sparse.csr_array(features), target)
    continued = BoostedTreesRegressor(rounds=2, init=model, device=device)
    with pytest.raises(InputError, match="zeros of feature 0 are ambiguous"):
        continued.fit(store_zero(features, SIGNAL), target).predict(features)


def test_only_a_model_with_sparse_exceptions_needs_format_version_2(model, tmp_path):
    features, target = make_table()
    tables = [
        (features, 1, "zero"),
        (np.where(features, features, np.nan), 1, "missing"),
        (scipy.sparse.csr_array(features), 1, "both"),
        (datasets.convert_to_csr(features), 1, "missing"),
        (store_zero(features, SIGNAL), 2, "both"),
        (np.where(features > 2, np.nan, features), 1, "missing"),
    ]
    for table, expected_version, expected_absent in tables:
        model.fit(table, target).save(tmp_path / "model.h5")
        with h5py.File(tmp_path / "model.h5") as file:
            assert file.attrs["format_version"] == expected_version
            assert file["params"].attrs["absent"] == expected_absent
        loaded_schema = hpcembed.load(tmp_path / "model.h5").forest_.schema
        assert loaded_schema.implicit_values == model.forest_.schema.implicit_values
