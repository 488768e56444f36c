"""The portable logarithm of the sampling kernels."""

import math

import numpy as np
import pytest

from hpcembed.sampling.cpu.candidates import uniform_to_exponential


def test_logarithm_matches_math_library():
    for uniform in [1, 2**53, *np.random.default_rng(0).integers(1, 2**53, size=999).tolist()]:
        expected = pytest.approx(-math.log(uniform / 2**53), rel=1e-15, abs=1e-15)
        assert uniform_to_exponential(float(uniform)) == expected
