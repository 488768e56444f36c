"""Backward compatibility: every later release must open these files of each kind and version."""

import shutil

import numpy as np
import pyarrow
import pytest
from support.datasets import FIXTURE_DIRECTORY

import hpcembed
from hpcembed.storage.results import read_result

# The training data of the checkpoints. It uses no random generator, whose output could change.
SENTENCES = [[f"{line % 4}_{(line * word) % 5}" for word in range(1, 9)] for line in range(600)]
FEATURES = (np.arange(600).reshape(200, 3) ** 2 % 17).astype(np.float32)
LABELS = np.where(FEATURES[:, 0] > FEATURES[:, 2], "yes", "no")

# The probability that trees-1.h5 assigns to the true class of each of its three rows.
EXPECTED_PROBABILITIES = [0.677802, 0.682155, 0.678045]
# The validation log loss of each round of the run that wrote trees-checkpoint-1.h5. Its split is
# not stratified.
EXPECTED_LOG_LOSSES = [0.45918003, 0.32508554, 0.23812691, 0.17862853, 0.13659105]


def fit_word2vec(checkpoint):
    options = {"dim": 8, "sample": 0, "rounds_per_epoch": 2, "device": "cpu"}
    return hpcembed.Word2Vec(checkpoint=checkpoint, **options).fit(SENTENCES)


def fit_trees(checkpoint, **overrides):
    options = {"rounds": 5, "max_depth": 2, "valid_fraction": 0.2, "device": "cpu"} | overrides
    return hpcembed.BoostedTreesClassifier(checkpoint=checkpoint, **options).fit(FEATURES, LABELS)


def test_tree_model_loads():
    model = hpcembed.load(FIXTURE_DIRECTORY / "trees-1.h5")
    probabilities = model.predict_proba([[1], [3], [np.nan]])
    np.testing.assert_allclose(probabilities.diagonal(), EXPECTED_PROBABILITIES, atol=1e-6)
    assert model.classes_.tolist() == ["x", "y", "z"]


def test_tree_model_with_date_and_embedded_columns_loads():
    model = hpcembed.load(FIXTURE_DIRECTORY / "trees-embedded-1.h5")
    table = pyarrow.table(
        {"when": ["01/02/2024", "01/02/2024", "20/03/2024"], "key": ["a", "b", "a b"]}
    )
    np.testing.assert_allclose(model.predict(table), [0, 10, 6], atol=0.01)
    assert model.history_.provenance["inputs"] == ["Table in memory"]


def test_tree_model_with_number_encodings_loads():
    model = hpcembed.load(FIXTURE_DIRECTORY / "trees-numbers-2.h5")
    ids = [-1, 0, 17 * 10**17 + 1, 17 * 10**17 + 2]
    table = pyarrow.table({"id": ids * 2, "mass": [1e40] * 4 + [2e40] * 4})
    np.testing.assert_allclose(model.predict(table), range(8), atol=0.01)


def test_tree_checkpoint_without_number_encodings_resumes_without_them(tmp_path):
    path = shutil.copy(FIXTURE_DIRECTORY / "trees-checkpoint-merged-1.h5", tmp_path)
    days = 20180101 + np.arange(310)[:, None] % 31
    model = hpcembed.BoostedTreesClassifier(checkpoint=path, rounds=5, device="cpu")
    checkpoint_losses = read_result(path).history.loss
    model.fit(days, days[:, 0] % 7 < 2)
    assert model.history_.loss[:2].tolist() == checkpoint_losses.tolist()
    assert (len(model.forest_.trees), model.forest_.schema.number_encodings) == (5, {})


def test_predictions_load():
    result = read_result(FIXTURE_DIRECTORY / "predictions-1.h5", "predictions")
    probabilities = result.datasets["predictions"]
    np.testing.assert_allclose(probabilities.diagonal(), EXPECTED_PROBABILITIES, atol=1e-6)
    assert result.datasets["classes"].tolist() == ["x", "y", "z"]


def test_sample_loads():
    assert hpcembed.load(FIXTURE_DIRECTORY / "sample-1.h5").tolist() == [263, 404, 590, 757, 759]


def test_embedding_checkpoint_loads_and_resumes(tmp_path):
    path = shutil.copy(FIXTURE_DIRECTORY / "embedding-checkpoint-1.h5", tmp_path)
    checkpoint = hpcembed.load(path)
    resumed = fit_word2vec(path)
    uninterrupted = fit_word2vec(None)
    assert checkpoint.vectors.shape == checkpoint.partners.shape == (20, 8)
    assert (len(checkpoint.history.loss), len(resumed.history.loss)) == (2, 5)
    assert resumed.history.loss[0] == checkpoint.history.loss[0]
    assert resumed.history.loss[-1] == pytest.approx(uninterrupted.history.loss[-1], rel=0.1)


def test_tree_checkpoint_loads_and_resumes(tmp_path, caplog):
    path = shutil.copy(FIXTURE_DIRECTORY / "trees-checkpoint-1.h5", tmp_path)
    with caplog.at_level("INFO", "hpcembed"):
        checkpoint = hpcembed.load(path)
        resumed = fit_trees(path)
    assert "after round 2" in caplog.text
    assert (len(checkpoint.forest_.trees), len(resumed.forest_.trees)) == (2, 5)
    checkpoint_scores = checkpoint.history_.metrics["log_loss"]
    assert resumed.history_.metrics["log_loss"][:2].tolist() == checkpoint_scores.tolist()
    np.testing.assert_allclose(resumed.history_.loss, fit_trees(None).history_.loss, rtol=0.01)
    np.testing.assert_allclose(resumed.history_.metrics["log_loss"], EXPECTED_LOG_LOSSES, rtol=1e-5)


def test_tree_checkpoint_with_default_options_resumes_on_fixed_settings(tmp_path, caplog):
    path = shutil.copy(FIXTURE_DIRECTORY / "trees-checkpoint-defaults-1.h5", tmp_path)
    with caplog.at_level("INFO", "hpcembed"):
        resumed = hpcembed.BoostedTreesClassifier(checkpoint=path, device="cpu")
        resumed.fit(FEATURES, LABELS)
    assert "after round 2" in caplog.text
    assert (resumed.automatic_settings_, len(resumed.history_.loss)) == ({}, 100)
    expected_losses = [0.45120937, 0.04262323, 0.01083886]  # of version 0.1.0, uninterrupted
    np.testing.assert_allclose(resumed.history_.loss[[0, 9, 99]], expected_losses, rtol=1e-6)


def test_continued_training_keeps_unstratified_split():
    continued = fit_trees(None, rounds=3, init=FIXTURE_DIRECTORY / "trees-checkpoint-1.h5")
    scores = continued.history_.metrics["log_loss"]
    np.testing.assert_allclose(scores, EXPECTED_LOG_LOSSES[2:], rtol=1e-5)
