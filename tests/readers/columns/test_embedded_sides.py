"""Embedded columns whose vectors are those of a bipartite graph."""

import numpy as np
import pandas
import pytest
from support.datasets import make_random_vectors
from support.processes import run_cli

import hpcembed
from hpcembed import BoostedTreesRegressor, InputError
from hpcembed.storage.results import read_result

# Users are 0 to 59 and items 0 to 19, so every item's ID is also a user's.
KEYS = [f"source:{user}" for user in range(60)] + [f"target:{item}" for item in range(20)]
USERS, ITEMS = np.indices((60, 20)).reshape(2, -1)


@pytest.fixture
def vectors():
    vectors = make_random_vectors(dim=2, keys=KEYS)
    vectors.params = {"algorithm": "line", "bipartite": True}
    vectors.params |= {"source_column": "user", "target_column": "item"}
    return vectors


@pytest.fixture
def target(vectors):
    return vectors.vectors[USERS, 0] + vectors.vectors[60 + ITEMS, 1]


def fit_model(features, target, embed=None, **options):
    return BoostedTreesRegressor(rounds=5, embed=embed, device="cpu", **options).fit(
        features, target
    )


@pytest.mark.parametrize(
    ("columns", "embedded_names"),
    [
        ({"User": USERS, "item": ITEMS}, ["User", "item"]),
        ({"buyer": USERS.astype(float), "item": ITEMS}, ["buyer", "item"]),
        ({"a": USERS, "user": ITEMS}, ["a:source", "user:target"]),
        ({"a": np.take(KEYS, USERS), "b": np.take(KEYS, 60 + ITEMS)}, ["a", "b"]),
    ],
    ids=["column names", "IDs of one side", "explicit sides", "prefixed keys"],
)
def test_each_column_gets_the_vectors_of_its_side(
    tmp_path, vectors, target, columns, embedded_names
):
    frame = pandas.DataFrame(columns)
    fit_model(frame, target, dict.fromkeys(embedded_names, vectors)).save(tmp_path / "model.h5")
    features = np.hstack([vectors.vectors[USERS], vectors.vectors[60 + ITEMS]])
    expected = fit_model(features, target).predict(features)
    # These rows have only IDs that both sides have.
    assert np.array_equal(hpcembed.load(tmp_path / "model.h5").predict(frame[:99]), expected[:99])
    assert read_result(tmp_path / "model.h5").format_version == 1


@pytest.mark.parametrize("new_item_count", [0, 5])
def test_column_that_fits_both_sides_is_rejected(vectors, target, new_item_count):
    frame = pandas.DataFrame({"product": ITEMS + new_item_count})
    with pytest.raises(InputError, match="name the column 'product:source' or 'product:target'"):
        fit_model(frame, target, {"product": vectors})


def test_init_accepts_the_same_vectors_and_rejects_the_other_side(vectors, target):
    frame = pandas.DataFrame({"item": ITEMS})
    initial = fit_model(frame, target, {"item": vectors})
    continued = fit_model(frame, target, {"item": vectors}, init=initial)
    assert np.array_equal(
        continued.predict(frame), fit_model(frame, target, init=initial).predict(frame)
    )
    with pytest.raises(InputError, match="embed cannot change for column 'item'"):
        fit_model(frame, target, {"item:source": vectors}, init=initial)


def test_command_line_takes_sides_of_exported_vectors(tmp_path, monkeypatch, vectors, target):
    monkeypatch.chdir(tmp_path)
    vectors.export("nodes.vec")
    frame = pandas.DataFrame({"user": USERS, "item": ITEMS})
    frame.assign(y=target).to_csv("table.csv", index=False)
    embed_flags = "--embed user=nodes.vec --embed item:target=nodes.vec"
    run_cli(*f"boost table.csv --target y --rounds 5 --device cpu -o m.h5 {embed_flags}".split())
    expected = fit_model(frame, target, {"user": vectors, "item": vectors}).predict(frame)
    np.testing.assert_allclose(hpcembed.load("m.h5").predict(frame), expected, atol=1e-5)
