"""The commands on models with several targets or quantiles."""

import numpy as np
import pandas
import pytest
from support import datasets
from support.processes import run_cli

import hpcembed
from hpcembed.inspection.report import format_report


@pytest.fixture
def table(tmp_path):
    """Return a file whose columns x0 and y have small integers, which are not classes together."""
    features, target = datasets.make_table("multiclass", 300)
    features[:, 0] = features[:, 1] > 0
    return datasets.write_csv_table(tmp_path / "table.csv", features, target)


def test_repeated_target_flag_trains_predicts_and_scores(table, tmp_path):
    model, output = tmp_path / "model.h5", tmp_path / "out.parquet"
    options = ["--rounds", 2, "--valid", table, "--device", "cpu"]
    log = run_cli("boost", table, "--target", "y", "--target", 0, *options, "-o", model).stderr
    assert "objective: regression, 2 targets" in log
    assert "target_1=x0" in format_report(hpcembed.inspect(model))
    stdout = run_cli("predict", model, table, "--score", "--device", "cpu", "-o", output).stdout
    predictions = pandas.read_parquet(output)
    errors = ((predictions - pandas.read_csv(table)[["y", "x0"]]) ** 2).mean() ** 0.5
    assert list(predictions) == ["y", "x0"]
    assert stdout == f"rmse of y {errors['y']:.5g}, rmse of x0 {errors['x0']:.5g}\n"


@pytest.mark.parametrize("source", ["flag", "toml"])
def test_quantiles_from_flag_or_config(table, tmp_path, source):
    model, config = tmp_path / "model.h5", tmp_path / "config.toml"
    config.write_text("quantile = [0.1, 0.9]")
    options = ["--quantile", "0.1,0.9"] if source == "flag" else ["--config", config]
    run_cli("boost", table, "--target", "y", *options, "--rounds", 2, "--device=cpu", "-o", model)
    expected = hpcembed.BoostedTreesRegressor(quantile=[0.1, 0.9], rounds=2, device="cpu")
    predictions = hpcembed.load(model).predict(table)
    np.testing.assert_array_equal(predictions, expected.fit(table, "y").predict(table))
