"""The stored rules by which a model interprets strings."""

import h5py
import numpy as np
import pandas
import pytest

import hpcembed
from hpcembed import BoostedTreesRegressor
from hpcembed.readers.tables.schema import EmbeddingLookup


@pytest.fixture
def write_csv(tmp_path):
    def write_values(values):
        rows = "".join(f"{value};{index}\n" for index, value in enumerate(values))
        (tmp_path / "table.csv").write_text("a;y\n" + rows * 9)
        return tmp_path / "table.csv"

    return write_values


def fit_and_save(data, path, **options):
    """Fit and save a model, and return the format version of its file."""
    model = BoostedTreesRegressor(rounds=2, learning_rate=1, l2=0, device="cpu", **options)
    model.fit(data, "y").save(path)
    with h5py.File(path) as file:
        return file.attrs["format_version"]


def predict_values(path, values):
    model = hpcembed.load(path).set_params(device="cpu")
    return model.predict(pandas.DataFrame({"a": values})).round(3).tolist()


def test_only_a_model_that_says_so_folds_case(write_csv, tmp_path):
    path = tmp_path / "model.h5"
    assert fit_and_save(write_csv(["Oslo", "Paris", ""]), path) == 1
    assert predict_values(path, ["OSLO", "Paris.", "Rome"]) == [0, 1, 2]
    with h5py.File(path, "r+") as file:
        del file["folds_case"]
    assert predict_values(path, ["OSLO", "Paris.", "Paris"]) == [2, 2, 1]


def test_dotted_times_need_version_2(write_csv, tmp_path):
    path = tmp_path / "model.h5"
    assert fit_and_save(write_csv(["10.03.04", "18.00.00"]), path) == 2
    assert predict_values(path, ["10.03.04"]) == [0]


@pytest.mark.parametrize(
    ("keys", "lookup_mode", "expected_version"),
    [
        (["None", "Stone", "?"], "words", 1),
        (["None", "Stone", "NA"], "words", 2),
        (["none", "stone", "na"], "normalized words", 2),
    ],
)
def test_embedded_tokens_are_labels_as_in_training(
    write_csv, tmp_path, keys, lookup_mode, expected_version
):
    lookup = EmbeddingLookup(np.array(keys, object), np.eye(3, dtype=np.float32), lookup_mode)
    path = tmp_path / "model.h5"
    data = write_csv(["None", "Stone", "NA"])
    assert fit_and_save(data, path, embed={"a": lookup}) == expected_version
    assert predict_values(path, ["None", "Stone", "NA", "?", None]) == [0, 1, 2, 2, 2]
