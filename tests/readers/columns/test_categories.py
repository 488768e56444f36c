"""Categorical columns, from their encoding to the splits that trees make on them."""

import numpy as np
import pandas
import pytest
from support import datasets, tree_references
from support.category_tables import make_category_table

import hpcembed
from hpcembed import BoostedTreesRegressor, InputError


def make_category_frame(codes):
    """Return a frame with one string column that has a distinct label for each code."""
    return pandas.DataFrame({"label": [f"k{code}" for code in codes]})


def test_codes_are_assigned_by_descending_frequency(read_table_text):
    text = "doors,y\n,0\n02,1\n many ,0\nfew,1\nmany,1\n?,0\ntrue,1\n"
    table = read_table_text(text, target="y")
    assert table.schema.categories[0].tolist() == ["many", "02", "few", "true"]
    np.testing.assert_array_equal(table.features[:, 0], [np.nan, 1, 0, 2, 0, np.nan, 3])


@pytest.mark.parametrize("category_count", [2, 31, 32, 33, 255, 256, 257, 10_000])
def test_every_category_is_routed_independently(device, category_count):
    codes = np.tile(np.arange(category_count), 6)
    effects = np.random.default_rng(0).permutation(category_count) % 2
    frame = make_category_frame(codes)
    target = effects[codes]
    model = BoostedTreesRegressor(rounds=6, max_leaves=255, learning_rate=1, l2=0, device=device)
    predictions = model.fit(frame, target).predict(frame)
    np.testing.assert_allclose(predictions, target, atol=0.01)
    assert model.history_.loss[-1] < 1e-4  # a row may have no other row of its category to use


@pytest.mark.parametrize("has_missing", [False, True])
def test_split_has_maximum_gain_over_all_single_categories(device, has_missing):
    rng = np.random.default_rng(1)
    codes = np.tile(np.arange(9), 20)
    target = rng.normal(size=9)[codes] + rng.normal(size=len(codes))
    column = np.where((codes == 8) & has_missing, np.nan, codes)[:, None]
    model = BoostedTreesRegressor(rounds=1, max_depth=1, l2=0, device=device)
    trees = model.fit(column, target, categorical=[0]).forest_.trees
    gradients = target.mean() - target
    hessians = np.ones(len(codes))
    gains = [
        tree_references.compute_gain(codes == code, gradients, hessians, model) for code in range(9)
    ]
    assert trees.nodes["gain"][0] == pytest.approx(max(gains), rel=1e-5)
    assert model.history_.loss[0] == pytest.approx(np.mean((model.predict(column) - target) ** 2))


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_categorical_and_numeric_features_train_together(device, method):
    frame, target = make_category_table("regression")
    new_frame, new_target = make_category_table("regression", seed=1)
    model = BoostedTreesRegressor(rounds=30, max_depth=3, method=method, device=device)
    errors = model.fit(frame, target, valid=(new_frame, new_target)).predict(new_frame) - new_target
    assert model.history_.metrics["rmse"][-1] ** 2 == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert model.score(new_frame, new_target) > 0.8


def test_categories_are_matched_by_label_not_by_code(device, tmp_path):
    frame, target = datasets.make_mixed_table("regression")
    model = BoostedTreesRegressor(rounds=5, device=device).fit(frame, target)
    expected = model.predict(frame)
    model.save(tmp_path / "model.h5")
    frame.to_csv(tmp_path / "table.csv")
    reversed_codes = frame["town"].cat.reorder_categories(frame["town"].cat.categories[::-1])
    for equivalent_data in (
        frame.assign(town=reversed_codes, floor=frame["floor"].astype(float))[frame.columns[::-1]],
        frame.astype({"town": object}),
        frame.to_numpy(),
        tmp_path / "table.csv",
    ):
        loaded_model = hpcembed.load(tmp_path / "model.h5").set_params(device=device)
        assert np.array_equal(loaded_model.predict(equivalent_data), expected)
    unknown_predictions = model.predict(frame.assign(town="Atlantis"))
    missing_predictions = model.predict(frame.assign(town=None))
    assert np.array_equal(unknown_predictions, missing_predictions)
    assert not np.array_equal(unknown_predictions, expected)
    message = "'town' contains numbers, but the model's categories are strings"
    with pytest.raises(InputError, match=message):
        model.predict(frame.assign(town=frame["town"].cat.codes))


def test_unique_id_column_has_no_splits(device):
    frame = pandas.DataFrame({"id": [f"row {row}" for row in range(5000)]})
    model = BoostedTreesRegressor(rounds=3, device=device).fit(frame, np.arange(5000) % 7)
    assert (model.forest_.trees.nodes["left"] < 0).all()


def test_rare_categories_are_routed_identically_in_training_and_prediction(device):
    codes = np.append(np.tile(np.arange(300), 5), np.arange(300, 500))
    frame = make_category_frame(codes)
    target = 10.0 * (codes >= 300)
    model = BoostedTreesRegressor(rounds=30, max_leaves=31, device=device).fit(frame, target)
    np.testing.assert_allclose(model.predict(frame), target, atol=0.01)


@pytest.mark.parametrize(
    "labels", [[1, 2, np.nan], ["01", "02", "3"], [True, False, False], [" a", "b ", "c"]], ids=str
)
def test_labels_match_after_csv_round_trip(tmp_path, labels):
    frame = pandas.DataFrame({"label": labels * 9, "y": [1, 5, 9] * 9})
    path = tmp_path / "table.csv"
    frame.to_csv(path, index=False)
    sources = [frame, path, pandas.read_csv(path)]
    for training_data in sources:
        model = BoostedTreesRegressor(rounds=3, device="cpu")
        model.fit(training_data, "y", categorical="label")
        for prediction_data in sources:
            assert np.array_equal(model.predict(prediction_data), model.predict(training_data))


@pytest.mark.parametrize(
    ("missing", "label"),
    [("NA", "None"), ("", "NA"), ("", "null"), ("NULL", "NA"), ("NaN", "?"), ("N/A", "None")],
)
def test_second_missing_token_is_a_label(tmp_path, missing, label):
    def write_csv(name, missing_token):
        rows = f"{label},1\n{missing_token},5\nStone,9\n"
        (tmp_path / name).write_text("veneer,y\n" + rows * 9)
        return tmp_path / name

    frame = pandas.DataFrame({"veneer": [label, None, "Stone"] * 9, "y": [1, 5, 9] * 9})
    frame.to_parquet(tmp_path / "table.parquet")
    sources = [write_csv("table.csv", missing), tmp_path / "table.parquet", frame]
    for training_data in sources:
        model = BoostedTreesRegressor(rounds=2, learning_rate=1, l2=0, device="cpu")
        model.fit(training_data, "y")
        for data in (*sources, write_csv("empty.csv", ""), write_csv("excel.csv", "#N/A")):
            np.testing.assert_allclose(model.predict(data), frame["y"], atol=1e-3)


@pytest.mark.parametrize("tokens", [["None"], ["NA"], ["?"], ["", "NaN", "#N/A"]], ids=str)
def test_sole_or_unambiguous_tokens_are_missing(read_table_text, tokens):
    text = "a,y\nStone,0\n" + "".join(f"{token},1\n" for token in tokens)
    table = read_table_text(text, target="y")
    assert table.schema.categories[0].tolist() == ["Stone"]
    assert np.isnan(table.features[1:]).all()


def test_missing_values_do_not_count_towards_the_category_limit(read_table_text, monkeypatch):
    monkeypatch.setattr("hpcembed.readers.columns.categories.MAX_CATEGORIES", 3)
    text = "town,y\n,0\n?,0\nRome,1\nOslo,0\nBern,1\n"
    assert len(read_table_text(text, target="y").schema.categories[0]) == 3
    with pytest.raises(InputError, match="more than 3 categories"):
        read_table_text(text + "Riga,0\n", target="y")


@pytest.mark.parametrize(
    ("labels", "value", "expected_code"),
    [
        (["Oslo", "Paris"], "PARIS", 1),
        (["Oslo", "Paris"], "paris.", 1),
        (["Inc.", "Ltd."], "Ltd", 1),
        (["Oslo", "Paris"], "\uff30aris", 1),
        (["Oslo", "Straße"], "STRASSE", 1),
        (["A", "a", "b"], "B", np.nan),
        (["K", "Na"], "NA", np.nan),
    ],
)
def test_variant_spelling_matches_category(read_table_text, labels, value, expected_code):
    schema = read_table_text("town\n" + "\n".join(labels)).schema
    table = read_table_text(f"town\n{value}\n", schema=schema, purpose="prediction")
    np.testing.assert_array_equal(table.features, [[expected_code]])
