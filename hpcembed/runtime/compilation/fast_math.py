"""float32 exp and log in plain arithmetic, so that LLVM can vectorize the loops that call them.

They are accurate to 2 ulp, and give the same bits on every processor.
"""

import math

import numpy as np

from hpcembed.runtime.compilation.jit import Int, float_to_bits, jit_no_alloc

_ZERO, _ONE = np.float32(0), np.float32(1)
_EXPONENT_BIAS, _MANTISSA_BITS = 127, 23
_MIN_EXP_ARGUMENT = np.float32(-87)  # below it, the result is subnormal
_ROUNDING_BIAS = np.float32(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
_LOG_2, _INVERSE_LOG_2 = np.float32(math.log(2)), np.float32(1 / math.log(2))
_LOG_2_HIGH, _LOG_2_LOW = np.float32(355 / 512), np.float32(math.log(2) - 355 / 512)
_SQRT_HALF = np.float32(math.sqrt(0.5))
_EXP_COEFFICIENTS = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_LOG_COEFFICIENTS = tuple(np.float32(2 / power) for power in range(9, 0, -2))


@jit_no_alloc(forceinline=True)
def exp(value: np.float32) -> np.float32:
    """Return the exponential of a value that is not positive."""
    biased = value * _INVERSE_LOG_2 + _ROUNDING_BIAS
    exponent = biased - _ROUNDING_BIAS
    remainder = value - exponent * _LOG_2_HIGH - exponent * _LOG_2_LOW
    series = _evaluate_polynomial(_EXP_COEFFICIENTS, remainder)
    result = series * _bits_to_float((float_to_bits(biased) + _EXPONENT_BIAS) << _MANTISSA_BITS)
    return _ZERO if value < _MIN_EXP_ARGUMENT else result


@jit_no_alloc(forceinline=True)
def log(value: np.float32) -> np.float32:
    """Return the natural logarithm of a positive normal number, or of NaN."""
    exponent = np.int32(float_to_bits(value) - float_to_bits(_SQRT_HALF)) >> _MANTISSA_BITS
    mantissa = value * _bits_to_float((_EXPONENT_BIAS - exponent) << _MANTISSA_BITS)
    ratio = (mantissa - _ONE) / (mantissa + _ONE)
    series = _evaluate_polynomial(_LOG_COEFFICIENTS, ratio * ratio)
    return np.float32(exponent) * _LOG_2 + ratio * series


@jit_no_alloc(forceinline=True)
def _evaluate_polynomial(coefficients: tuple, value: np.float32) -> np.float32:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * value + coefficient
    return total


@jit_no_alloc(forceinline=True)
def _bits_to_float(bits: Int) -> np.float32:
    return np.int32(bits).view(np.float32)
