"""The CPU implementation of `CandidateKernels`. Each thread processes consecutive subranges.

A step is the distance from one candidate to the next, which is their gap plus one.
"""

import numpy as np
from numba import prange

from hpcembed.runtime.compilation.jit import (
    Int,
    jit_no_alloc,
    jit_parallel,
    jit_serial,
    random_bits,
)
from hpcembed.runtime.compilation.simd import multiply_add
from hpcembed.sampling.bernoulli import (
    COUNTER_BITS,
    LOG_2,
    LOG_SERIES_TERMS,
    SQRT_HALF_BITS,
    BernoulliProcess,
    CandidateSelection,
)

_STEPS_PER_BATCH = 128
# log(x) = 2 * (r + r**3 / 3 + r**5 / 5 + ...) with r = (x - 1) / (x + 1). Highest order first.
_LOG_SERIES = tuple(1 / (2 * term + 1) for term in reversed(range(LOG_SERIES_TERMS)))


@jit_parallel()
def count_candidates(process: BernoulliProcess, first_subrange: int, counts: np.ndarray) -> None:
    for index in prange(len(counts)):
        subrange = first_subrange + np.int64(index)
        steps = np.empty(_STEPS_PER_BATCH, np.int64)
        subrange_start = int(subrange) * process.subrange_size
        remaining = min(process.subrange_size, process.population - subrange_start)
        count = 0
        while remaining >= 0:
            _generate_steps(process, (subrange << COUNTER_BITS) + count, steps)
            for step in steps:
                remaining -= int(step)
                count += remaining >= 0
        counts[index] = count


@jit_parallel()
def write_indices(
    process: BernoulliProcess,
    first_subrange: int,
    selection: CandidateSelection,
    indices: np.ndarray,
) -> None:
    candidate_offsets, removed_offsets = selection.candidate_offsets, selection.removed_offsets
    removed_ordinals = selection.removed_ordinals
    output_offset = candidate_offsets[0] - removed_offsets[0]
    for index in prange(len(candidate_offsets) - 1):
        subrange = first_subrange + np.int64(index)
        steps = np.empty(_STEPS_PER_BATCH, np.int64)
        candidate = subrange * process.subrange_size - 1
        removed_count, removed_stop = removed_offsets[index], removed_offsets[index + 1]
        for ordinal in range(candidate_offsets[index], candidate_offsets[index + 1]):
            position = ordinal - candidate_offsets[index]
            if position % _STEPS_PER_BATCH == 0:
                _generate_steps(process, (subrange << COUNTER_BITS) + position, steps)
            candidate += steps[position % _STEPS_PER_BATCH]
            if removed_count < removed_stop and removed_ordinals[removed_count] == ordinal:
                removed_count += 1
            else:
                indices[ordinal - removed_count - output_offset] = candidate


@jit_serial(inline="always")
def uniform_to_exponential(uniform: float) -> float:
    """Return -log(uniform / 2**53).

    The logarithms of math libraries differ in the last bit. This one gives the same result on
    every CPU and GPU.
    """
    bits = np.float64(uniform).view(np.int64)
    exponent = (bits - SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for term in range(len(_LOG_SERIES)):
        series = multiply_add(series, ratio * ratio, _LOG_SERIES[term])
    return multiply_add(-2 * ratio, series, np.int32(53 - exponent) * LOG_2)


@jit_no_alloc()
def _generate_steps(process: BernoulliProcess, counter: Int, steps: np.ndarray) -> None:
    """Fill `steps` from consecutive random counters.

    The logarithms have a separate loop, so that LLVM vectorizes it.
    """
    rng_key, low_bit_count = process.rng_key, process.low_bit_count
    max_high_bits = np.float64((process.subrange_size >> low_bit_count) + 1)
    floats = steps.view(np.float64)
    for index in range(len(steps)):
        floats[index] = np.int64(random_bits(rng_key, counter + index) >> np.uint64(11)) + 1
    for index in range(len(steps)):
        high_bits = uniform_to_exponential(floats[index]) * process.gap_scale
        floats[index] = high_bits if high_bits < max_high_bits else max_high_bits
    for index in range(len(steps)):
        steps[index] = (np.int64(floats[index]) << low_bit_count) + 1
    for index in range(len(steps) if low_bit_count else 0):
        low_bits = random_bits(~rng_key, counter + index) >> np.uint64(64 - low_bit_count)
        steps[index] += np.int64(low_bits)
