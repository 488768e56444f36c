"""Target means and frequencies, compared with pandas."""

import numpy as np
import pandas
import pytest

from hpcembed.runtime.context import open_context
from hpcembed.runtime.devices.base import to_host
from hpcembed.trees.data.category_statistics import (
    FOLD_COUNT,
    Residuals,
    assign_folds,
    fit_category_encoders,
)
from hpcembed.trees.model.category_encoders import append_derived_features
from hpcembed.trees.options import TreeOptions


@pytest.fixture
def context(device):
    with open_context(TreeOptions(device=device), None) as context:
        yield context


def fit_encoders(codes, values, folds, context, uses_pairs):
    to_device = context.device.to_device
    residuals = Residuals("mean", to_device(values), to_device(np.ones(len(values))))
    counts = {feature: int(np.nanmax(column)) + 1 for feature, column in enumerate(codes.T)}
    return list(fit_category_encoders(codes, counts, [residuals], folds, uses_pairs, context))


def test_statistics_match_grouped_sums(context):
    rng = np.random.default_rng(0)
    codes = np.floor([40, 12] * rng.random((4000, 2)) ** 2).astype(np.float32)
    values = np.sin(codes[:, 0]) + np.cos(codes[:, 1]) + rng.normal(size=len(codes))
    codes[codes == 5] = np.nan
    folds = assign_folds(len(codes), None, 1, context)
    fitted = fit_encoders(codes, values, folds, context, uses_pairs=True)
    assert [item.encoder.source_features for item in fitted] == [(0,), (1,), (0, 1)]

    frame = pandas.DataFrame(codes).fillna(-1).assign(value=values, fold=to_host(folds))
    for encoder, training_values, _ in fitted:
        assert encoder.statistic_names == ("mean", "frequency")
        keys = list(encoder.source_features)
        sums, counts, fold_sums, fold_counts = (
            frame.groupby(columns)["value"].transform(function).to_numpy()
            for columns in (keys, [*keys, "fold"])
            for function in ("sum", "size")
        )
        means, frequencies = append_derived_features(codes, [encoder], context.device)[:, 2:].T
        row = counts.argmin()
        prior_weight = sums[row] / means[row] - counts[row]
        assert 1 <= round(prior_weight, 3) < 10
        np.testing.assert_allclose(means, sums / (counts + prior_weight), atol=1e-4)
        np.testing.assert_array_equal(frequencies, counts - 1)
        expected = (sums - fold_sums) / (counts - fold_counts + prior_weight)
        np.testing.assert_allclose(to_host(training_values)[:, 0], expected, atol=1e-4)
        np.testing.assert_array_equal(to_host(training_values)[:, 1], counts - 1)
        rows = np.array([[77, 0], [np.nan, 0]], np.float32)  # a code that a later run added
        added, missing = append_derived_features(rows, [encoder], context.device)[:, 2:]
        assert np.array_equal(added, missing)

    absent_pair = next(pair for pair in np.ndindex(40, 12) if not (codes == pair).all(1).any())
    rows = np.array([absent_pair], np.float32)
    assert not append_derived_features(rows, [fitted[2].encoder], context.device)[0, 2:].any()


def test_only_the_columns_with_the_strongest_effects_form_pairs(context):
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(2000, 30)).astype(np.float32)
    values = (codes[:, 18:] - 0.5).sum(axis=1).astype(float)
    folds = assign_folds(len(codes), None, 1, context)
    pairs = [
        item.encoder.source_features for item in fit_encoders(codes, values, folds, context, True)
    ]
    assert len(pairs) == 66
    assert set(np.ravel(pairs)) == set(range(18, 30))


def test_folds_are_balanced_independent_of_position_and_seeded(context):
    folds = to_host(assign_folds(50_000, None, 1, context))
    transitions = np.bincount(folds[:-1] * FOLD_COUNT + folds[1:])
    np.testing.assert_allclose(transitions, len(folds) / FOLD_COUNT**2, rtol=0.1)
    other_folds = to_host(assign_folds(50_000, None, 2, context))
    assert np.mean(folds == other_folds) == pytest.approx(1 / FOLD_COUNT, abs=0.01)


def test_a_group_is_in_one_fold(context):
    folds = to_host(assign_folds(400, np.arange(100).repeat(4), 1, context)).reshape(100, 4)
    assert (folds == folds[:, :1]).all()
    assert len(np.unique(folds)) == FOLD_COUNT
