"""A Bernoulli process on a range: each index becomes a candidate with the same probability.

The process is memoryless, so the range is divided into independent subranges. Within a subrange,
the gaps between candidates are geometric. A gap is computed from a hash of its subrange and its
position there, so any rank or device can recompute it, and it is never stored.
"""

import math
from typing import Annotated, NamedTuple

from hpcembed.runtime.compilation.codegen import (
    format_argument_struct,
    format_constants,
)
from hpcembed.runtime.devices.base import Array

COUNTER_BITS = 40  # the low bits of a random counter, which hold a gap's position in its subrange
# The constants of the logarithm that both devices use to convert random bits to gaps.
LOG_2 = math.log(2)
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD  # the bit pattern of the float64 sqrt(1 / 2)
LOG_SERIES_TERMS = 10

_CANDIDATES_PER_SUBRANGE = 2048
_MAX_SUBRANGE_COUNT = 1 << 22
_MAX_SUBRANGE_SIZE = 1 << 54  # gaps are clipped to this, so that a warp's sum fits in an int64
_FLOAT_GAP_BITS = 26  # taken from a float64 for a typical gap; more bits would expose its rounding


class BernoulliProcess(NamedTuple):
    """The parameters from which every candidate below `population` can be computed."""

    population: Annotated[int, "int64"]
    subrange_size: Annotated[int, "int64"]
    rng_key: Annotated[int, "int64"]
    gap_scale: Annotated[float, "double"]  # the mean of a gap's high bits, before rounding down
    # A gap's low bits are uniform, since the density varies by under 2**-25 across them.
    low_bit_count: Annotated[int, "int64"]

    @classmethod
    def from_expected_count(
        cls, population: int, expected_count: float, rng_key: int
    ) -> "BernoulliProcess":
        """Return a process with `expected_count` candidates on average, or with every index."""
        if expected_count >= population:
            subrange_size = max(_CANDIDATES_PER_SUBRANGE, population // _MAX_SUBRANGE_COUNT)
            return cls(population, subrange_size, rng_key, gap_scale=0.0, low_bit_count=0)
        probability = expected_count / population
        count_per_subrange = max(_CANDIDATES_PER_SUBRANGE, expected_count / _MAX_SUBRANGE_COUNT)
        subrange_size = min(math.ceil(count_per_subrange / probability), _MAX_SUBRANGE_SIZE)
        low_bit_count = max(0, -math.frexp(probability)[1] - _FLOAT_GAP_BITS + 1)
        gap_scale = -1 / math.log1p(-probability) / 2**low_bit_count if probability < 1 else 0.0
        return cls(population, subrange_size, rng_key, gap_scale, low_bit_count)

    @property
    def subrange_count(self) -> int:
        return -(-self.population // self.subrange_size)


class CandidateSelection(NamedTuple):
    """Which candidates of consecutive subranges belong to the sample.

    A candidate's ordinal is its position among all candidates of the process. Both offset arrays
    have one int64 per subrange, and a final one for the end of the last subrange.
    """

    candidate_offsets: Array  # the number of candidates before each subrange
    removed_offsets: Array  # the number of removed candidates before each subrange
    removed_ordinals: Array  # sorted; covers the entire process


def generate_cuda_header() -> str:
    """Return the CUDA declarations of this module's constants and of `BernoulliProcess`."""
    return format_constants(globals()) + format_argument_struct(BernoulliProcess, "PROCESS")
