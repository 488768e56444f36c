"""Export of models that have number encodings."""

import numpy as np
import pandas
import pytest
import xgboost
from support.fine_columns import LEVEL_COUNT, make_column

from hpcembed import BoostedTreesRegressor, InputError


def fit_and_export(features, target, directory, **options):
    model = BoostedTreesRegressor(rounds=3, max_depth=LEVEL_COUNT, **options).fit(features, target)
    assert model.forest_.schema.number_encodings
    return model, xgboost.Booster({"nthread": 1}, model_file=model.export(directory / "model.json"))


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("name", ["yyyymmdd", "negative", "huge", "tiny", "coordinates"])
def test_feature_name_is_the_formula_of_the_input(tmp_path, caplog, name, method):
    column, target = make_column(name)
    model, booster = fit_and_export(column[:, None], target, tmp_path, method=method)
    (formula,) = booster.feature_names
    assert formula in caplog.text
    frame = pandas.DataFrame({"f0": column})
    inputs = pandas.DataFrame({formula: frame.eval(formula.replace("2^", "2.0**"))})
    actual = booster.predict(xgboost.DMatrix(inputs))
    np.testing.assert_allclose(actual, model.predict(column[:, None]), atol=1e-5)
    with pytest.raises(ValueError, match="feature_names mismatch"):
        booster.predict(xgboost.DMatrix(frame.clip(-1e30, 1e30)))


def test_raw_values_are_expected_if_float32_resolves_the_splits(tmp_path):
    frame = pandas.DataFrame({"day": make_column("yyyymmdd")[0]})
    model, booster = fit_and_export(frame, 1.0 * (frame["day"] >= 20180115), tmp_path)
    actual = booster.predict(xgboost.DMatrix(frame))
    np.testing.assert_allclose(actual, model.predict(frame), atol=1e-5)


def test_date_is_expected_as_microseconds_since_its_origin(tmp_path):
    times = pandas.date_range("2024-05-05 23:58", periods=LEVEL_COUNT, freq="1ms", unit="us")
    frame = pandas.DataFrame({"when": times})
    model, booster = fit_and_export(frame, np.arange(LEVEL_COUNT) % 2, tmp_path)
    name, origin = booster.feature_names[0].split("-")
    assert name == "microseconds(when)"
    actual = booster.inplace_predict(times.to_numpy().astype(np.int64)[:, None] - int(origin))
    np.testing.assert_allclose(actual, model.predict(frame), atol=1e-5)


def test_only_split_between_merged_sentinels_is_rejected(tmp_path):
    column = np.tile([-1, 0, *range(2 * 10**9, 2 * 10**9 + 20)], 10)[:, None]
    model, booster = fit_and_export(column, (column[:, 0] > 0) * (1 + column[:, 0] % 2), tmp_path)
    actual = booster.inplace_predict(column - model.forest_.schema.number_encodings[0].origin)
    np.testing.assert_allclose(actual, model.predict(column), atol=1e-5)
    with pytest.raises(InputError, match="cannot export the splits on feature 'f0'"):
        fit_and_export(column, 1.0 * (column[:, 0] == 0), tmp_path)
