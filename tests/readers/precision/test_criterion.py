"""The decision whether a column needs an encoding."""

import numpy as np
import pytest

from hpcembed.readers.precision.criterion import choose_encoding
from hpcembed.readers.precision.encoding import NumberEncoding

_RNG = np.random.default_rng(0)
_TENTHS = _RNG.integers(0, 10, (2, 5000)) / 10
ORDINARY_COLUMNS = {
    "noise": _RNG.normal(size=10**6),
    "rounding errors": _TENTHS.sum(axis=0),
    "constant with rounding errors": _TENTHS[0] + 1 - _TENTHS[0],
    "cancellation errors": (1e6 * _TENTHS[0] + _TENTHS[1]) - 1e6 * _TENTHS[0],
    "year of seconds": 1.7e9 + _RNG.integers(0, 32 * 10**6, 5000),
    "hashes": _RNG.integers(2**63, size=5000),
    "one huge sentinel": np.where(_TENTHS[0] > 0.5, 1e300, _TENTHS[1]),
    "missing": np.full(10, np.nan),
}


@pytest.mark.parametrize("name", ORDINARY_COLUMNS)
def test_ordinary_column_has_no_encoding(name):
    assert choose_encoding(ORDINARY_COLUMNS[name].astype(np.longdouble)) is None


def test_simplest_sufficient_encoding_is_chosen():
    steps = np.arange(1, 10, dtype=np.longdouble)
    assert choose_encoding(2e9 + steps) == NumberEncoding(origin=2_000_000_005)
    assert choose_encoding(2.0**200 * steps) == NumberEncoding(exponent=-203)
    with_sentinels = np.concatenate([[-1, 0], 2e9 + steps])
    assert choose_encoding(with_sentinels) == NumberEncoding(2_000_000_005, separators=(0,))
