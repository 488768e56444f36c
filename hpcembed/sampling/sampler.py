"""A uniform random subset of a range, any part of which can be generated independently.

This is algorithm B of Sanders et al., "Efficient Random Sampling". A Bernoulli process draws
slightly more candidates than needed, and is repeated if it draws too few. Given their number, the
candidates are a uniform subset, and they remain one when a uniform subset of them is removed.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hpcembed.runtime.devices.base import Array, Device, to_host
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.sampling.bernoulli import BernoulliProcess, CandidateSelection
from hpcembed.sampling.kernels import load_candidate_kernels

_SURPLUS_STANDARD_DEVIATIONS = 3
_MAX_NUMPY_SURPLUS = 2048  # NumPy is faster up to this size; a larger surplus is drawn recursively


class SampleChunk(NamedTuple):
    """The sampled indices in a part of the range."""

    offset: int  # the number of sampled indices below that part
    indices: Array  # in ascending order


class SubsetSampler:
    """A sample of `count` indices below `population` that depends only on `seed`."""

    def __init__(
        self,
        population: int,
        count: int,
        seed: Sequence[int],
        device: Device,
        communicator: Communicator,
    ) -> None:
        """Collective. Count the candidates, divided among the ranks, and select the surplus."""
        self._count = count
        self._device = device
        self._kernels = load_candidate_kernels(device)
        rng = np.random.default_rng(seed)
        standard_deviation = math.sqrt(count * (1 - count / max(population, 1)))
        expected_count = count + _SURPLUS_STANDARD_DEVIATIONS * (standard_deviation + 1)
        candidate_count = -1
        while candidate_count < count:
            rng_key = int(rng.integers(2**63))
            self._process = BernoulliProcess.from_expected_count(
                population, expected_count, rng_key
            )
            self._candidate_offsets = self._compute_candidate_offsets(communicator)
            candidate_count = int(self._candidate_offsets[-1])
        self._removed_ordinals = self._sample_surplus(candidate_count, rng)
        self._removed_offsets = self._removed_ordinals.searchsorted(self._candidate_offsets)

    def generate_chunk(self, start: int, stop: int, dtype: str = "int64") -> SampleChunk:
        """Return the sampled indices in `range(start, stop)`, on the device."""
        process = self._process
        first_subrange = start // process.subrange_size
        stop_subrange = -(-stop // process.subrange_size)
        offset = self._count_indices_before(first_subrange)
        size = self._count_indices_before(stop_subrange) - offset
        indices = self._device.arrays.empty(size, dtype)
        boundaries = slice(first_subrange, stop_subrange + 1)
        selection = CandidateSelection(
            candidate_offsets=self._candidate_offsets[boundaries],
            removed_offsets=self._removed_offsets[boundaries],
            removed_ordinals=self._removed_ordinals,
        )
        self._kernels.write_indices(process, first_subrange, selection, indices)
        # The kernel writes entire subranges, so trim the first and the last one.
        skipped_count = int((indices < start).sum()) if start % process.subrange_size else 0
        if stop % process.subrange_size and stop < process.population:
            indices = indices[: int((indices < stop).sum())]
        return SampleChunk(offset + skipped_count, indices[skipped_count:])

    def iter_chunks(
        self, start: int, stop: int, chunk_size: int, dtype: str
    ) -> Iterator[SampleChunk]:
        """Yield the sampled indices in `range(start, stop)`, about `chunk_size` at a time."""
        process = self._process
        subranges_per_chunk = max(1, process.subrange_count * chunk_size // max(self._count, 1))
        step = process.subrange_size * subranges_per_chunk
        for chunk_start in range(start - start % process.subrange_size, stop, step):
            yield self.generate_chunk(max(chunk_start, start), min(chunk_start + step, stop), dtype)

    def _compute_candidate_offsets(self, communicator: Communicator) -> Array:
        """Collective. Return the number of candidates before each subrange, and then the total."""
        subrange_count = self._process.subrange_count
        counts = self._device.zeros((subrange_count + 1,), np.int64)
        local_subranges = communicator.get_local_range(subrange_count)
        local_counts = counts[1 + local_subranges.start : 1 + local_subranges.stop]
        self._kernels.count_candidates(self._process, local_subranges.start, local_counts)
        if not communicator.is_single_rank:
            counts = self._device.to_device(communicator.allreduce_sum(to_host(counts)))
        return counts.cumsum()

    def _sample_surplus(self, candidate_count: int, rng: np.random.Generator) -> Array:
        """Return the sorted ordinals of the candidates to remove."""
        surplus = candidate_count - self._count
        if surplus <= _MAX_NUMPY_SURPLUS:
            ordinals = rng.choice(candidate_count, surplus, replace=False)
            return self._device.to_device(np.sort(ordinals))
        seed = [int(rng.integers(2**63))]
        sampler = SubsetSampler(candidate_count, surplus, seed, self._device, Communicator())
        return sampler.generate_chunk(0, candidate_count).indices

    def _count_indices_before(self, subrange: int) -> int:
        # The two ends are known without a transfer from the device.
        if subrange == 0:
            return 0
        if subrange == self._process.subrange_count:
            return self._count
        return int(self._candidate_offsets[subrange] - self._removed_offsets[subrange])


def sample_local_indices(
    local_count: int, count: int, seed: Sequence[int], device: Device, communicator: Communicator
) -> Array:
    """Collective. Sample `count` of the items of all ranks, concatenated in rank order.

    Return the sorted indices of the sampled items among this rank's `local_count` items.
    """
    offset, population = communicator.exscan_with_total(local_count)
    sampler = SubsetSampler(population, count, seed, device, communicator)
    return sampler.generate_chunk(offset, offset + local_count).indices - offset
