"""The exact reductions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcembed.trees.reductions import compute_segment_quantiles

SEGMENT_COUNT = 3
# A value, its weight and its segment.
ROW_STRATEGY = st.tuples(
    st.floats(-1e6, 1e6, width=32, allow_subnormal=False),
    st.integers(1, 9),
    st.integers(0, SEGMENT_COUNT - 1),
)


@given(
    st.lists(ROW_STRATEGY, min_size=1),
    st.sampled_from([0.125, 0.5, 0.875]),
    st.sampled_from(["f4", "f8"]),
)
def check_segment_quantiles(context, rows, quantile, dtype):
    values, weights, segment_ids = np.array(rows).T
    device_arrays = map(context.device.to_device, (values.astype(dtype), weights, segment_ids))
    quantiles = compute_segment_quantiles(*device_arrays, SEGMENT_COUNT, quantile, context)
    for segment_id, actual in enumerate(quantiles):
        mask = segment_ids == segment_id
        repeated = values[mask].repeat(weights[mask].astype(int))
        expected = np.quantile(repeated, quantile, method="inverted_cdf") if mask.any() else np.nan
        np.testing.assert_array_equal(actual, expected)


def test_weighted_segment_quantiles_are_exact(context):
    check_segment_quantiles(context)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("spread", [0, 1e-3, 1e3], ids=["tied", "narrow", "wide"])
def test_quantiles_of_too_many_rows_to_sort_are_exact(context, dtype, spread):
    rng = np.random.default_rng(0)
    values = rng.normal(-1.5, spread, 100_000).astype(dtype)
    segment_ids = rng.integers(3, size=len(values))
    weights = rng.integers(4, size=len(values)) * (segment_ids != 1).astype(float)
    device_arrays = map(context.device.to_device, (values, weights, segment_ids))
    quantiles = compute_segment_quantiles(*device_arrays, 4, 0.3, context)
    first, third = (
        np.quantile(values, 0.3, weights=weights * (segment_ids == index), method="inverted_cdf")
        for index in (0, 2)
    )
    np.testing.assert_array_equal(quantiles, [first, np.nan, third, np.nan])
