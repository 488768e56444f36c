"""The `boost` and `predict` commands."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from support import datasets
from support.processes import run_cli

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, load


def test_boost_then_predict_in_input_order(tmp_path, device):
    features, target = datasets.make_table("multiclass", missing_fraction=0.1)
    table = datasets.write_csv_table(tmp_path / "table.csv", features, target + 1)
    model = tmp_path / "model.h5"
    command = ["boost", table, "--target", "y", "--rounds", 5, "--device", device, "-o", model]
    log = run_cli(*command, rank_count=2).stderr
    assert "multiclass, 4 classes (inferred from the target)" in log
    expected = BoostedTreesClassifier(rounds=5, device=device).fit(features, target + 1)
    datasets.assert_models_bitwise_equal(load(model).forest_, expected.forest_)

    command = ["predict", model, table, "--device", device, "--score", "-o", tmp_path / "out.h5"]
    stdout = run_cli(*command, rank_count=3).stdout
    assert stdout.startswith(f"accuracy {expected.score(features, target + 1):.5g}, log loss ")
    with h5py.File(tmp_path / "out.h5") as file:
        assert np.array_equal(file["predictions"], expected.predict_proba(features))
        assert file["classes"][:].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("output_name", "read_output"),
    [("out.csv", pyarrow.csv.read_csv), ("out.parquet", pyarrow.parquet.read_table)],
)
def test_predict_matches_columns_by_name(tmp_path, output_name, read_output):
    (tmp_path / "train.csv").write_text("a,b,y\n" + "0,5,1.5\n1,5,2.5\n" * 20)
    (tmp_path / "new.csv").write_text("id,b,a\nfirst,0,1\nsecond,1,0\n")
    estimator = BoostedTreesRegressor(rounds=100, device="cpu")
    estimator.fit(tmp_path / "train.csv", "y").save(tmp_path / "model.h5")
    output = tmp_path / output_name
    run_cli("predict", tmp_path / "model.h5", tmp_path / "new.csv", "-o", output)
    np.testing.assert_allclose(read_output(output)["prediction"], [2.5, 1.5], atol=1e-3)


def test_boost_with_all_column_types_then_continue_and_export(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    frame, target = datasets.make_mixed_table("binary")
    frame = frame.assign(y=np.array(["no", "yes"])[target], w=1 + np.arange(len(frame)) % 3)
    frame[:2000].to_csv("train.csv")
    frame[2000:].to_csv("valid.csv")
    Path("run.toml").write_text("monotone = {a = 1}\nmetric = ['auc', 'log_loss']\nmax-leaves = 9")
    command = "boost train.csv --target y --weight w --valid valid.csv --config run.toml"
    command += f" --device {device}"
    flags = "--categorical floor --early-stopping 3 --parallel feature"
    flags += " --class-weight yes=2 --class-weight no=3"
    log = run_cli(*command.split(), *flags.split(), "-o", "1.h5", rank_count=2).stderr
    assert re.search(r"categorical: town \(\d+\), floor \(5\)", log)
    assert re.search(rf"best round: {load('1.h5').best_round_} of \d+, with auc 0\.[7-9]", log)
    with h5py.File("1.h5") as file:
        assert file["params"].attrs["class_weight"] == "yes=2,no=3"
        assert file["history/bytes_sent"][:].min() > 0
        assert len(file["history/metrics/auc"]) == len(file["history/loss"])

    run_cli(*command.split(), "--init", "1.h5", "--rounds", 2, "-o", "2.h5")
    assert len(load("2.h5").forest_.trees) == len(load("1.h5").forest_.trees) + 2
    run_cli("export", "2.h5", "-o", "2.json")
    assert json.loads(Path("2.json").read_text())["learner"]["feature_names"][3] == "town"
    assert "ends in .json" in run_cli("export", "2.h5", "-o", "2.bin", expected_exit_code=2).stderr


def test_ranking_from_libsvm(tmp_path):
    table = tmp_path / "table"
    table.write_text("".join(f"{row % 3} qid:{row // 6} 4:{row % 3}\n" for row in range(600)))
    model = tmp_path / "model.h5"
    assert "objective: ranking" in run_cli("boost", table, "-o", model).stderr
    command = ["predict", model, table, "--score", "-o", tmp_path / "predictions.csv"]
    assert run_cli(*command, rank_count=2).stdout == "ndcg 1\n"
