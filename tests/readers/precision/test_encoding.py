"""The map from exact values to float32 features."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hpcembed.readers.precision.encoding import NumberEncoding

FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@given(FINITE_FLOATS, st.integers(-1000, 1000), st.sets(FINITE_FLOATS), st.sets(FINITE_FLOATS))
def test_encoding_preserves_order_and_resolves_separators(origin, exponent, separators, others):
    encoding = NumberEncoding(origin, exponent, tuple(sorted(separators)))
    values = np.array(sorted({-np.inf, origin, *separators, *others, np.inf}), np.longdouble)
    features = encoding.encode_values(values)
    is_separator = np.isin(values[1:], encoding.separators)
    assert (features[1:] >= features[:-1]).all()
    assert (features[1:] > features[:-1])[is_separator].all()
    assert np.isfinite(features[1:-1]).all()
    assert np.isnan(encoding.encode_values(np.array([np.nan], np.longdouble))).all()
