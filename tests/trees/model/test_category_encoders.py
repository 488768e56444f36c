"""Stored statistics of categories that contradict the rest of the model."""

import pytest
from support.category_tables import make_category_table
from support.edited_files import DELETE, edit_file

import hpcembed
from hpcembed import InputError


@pytest.fixture(scope="module")
def estimator():
    """Encoders 0 and 1 are those of single columns, and encoder 2 is that of a pair."""
    estimator = hpcembed.BoostedTreesRegressor(rounds=2, category_pairs=True, device="cpu")
    return estimator.fit(*make_category_table("regression"))


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("encoders/0/features", [1], "must be one categorical feature"),
        ("encoders/0/features", [0, 2], "category_counts"),
        ("encoders/0/category_counts", [999], "exceeds the number of labels"),
        ("encoders/0/category_counts", [5], "a row for each key"),
        ("encoders/0/values", DELETE, "values"),
        ("encoders/0/values", lambda values: values[:, :1], "values"),
        ("encoders/0/values", lambda values: values[:0], "a row for each key"),
        ("encoders/1", DELETE, "feature is out of range"),
        ("encoders/2/keys", DELETE, "two if there are keys"),
        ("encoders/2/keys", lambda keys: keys[1:], "a row for each key"),
        ("encoders/2/keys", lambda keys: keys[::-1], "keys must ascend"),
    ],
)
def test_inconsistent_encoder_is_reported_as_damaged(estimator, name, edit, message, tmp_path):
    estimator.save(tmp_path / "model.h5")
    with pytest.raises(InputError, match=f"model.h5 is damaged: .*{message}"):
        hpcembed.load(edit_file(tmp_path / "model.h5", {name: edit}))
