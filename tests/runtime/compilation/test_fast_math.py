"""The accuracy of the vectorisable exp and log."""

import numpy as np

from hpcembed.runtime.compilation.fast_math import exp, log


def test_exp_and_log_are_accurate_to_two_ulps():
    rng = np.random.default_rng(0)
    exp_inputs = -np.float32([0, 87, *rng.uniform(0, 87, 5000), *rng.random(5000)])
    log_inputs = np.float32([1, *np.exp(rng.uniform(-80, 80, 5000)), *rng.uniform(0.5, 2, 5000)])
    for function, reference, inputs in ((exp, np.exp, exp_inputs), (log, np.log, log_inputs)):
        actual = np.float32(list(map(function, inputs)))
        expected = np.float32(reference(np.float64(inputs)))
        np.testing.assert_array_max_ulp(actual, expected, 2)
        assert np.isnan(function(np.float32("nan")))
    assert exp(np.float32(-200)) == exp(np.float32("-inf")) == 0
