"""The interface of the sampling kernels, and its loader."""

from typing import Protocol

from hpcembed.runtime.devices.base import Array, Device
from hpcembed.sampling.bernoulli import BernoulliProcess, CandidateSelection


class CandidateKernels(Protocol):
    """Enumeration of the candidates of a Bernoulli process. Both devices give identical results."""

    def count_candidates(
        self, process: BernoulliProcess, first_subrange: int, counts: Array
    ) -> None:
        """Write the number of candidates in subrange `first_subrange + i` into `counts[i]`."""

    def write_indices(
        self,
        process: BernoulliProcess,
        first_subrange: int,
        selection: CandidateSelection,
        indices: Array,
    ) -> None:
        """Fill `indices` with the candidates that `selection` does not remove, in ascending order.

        `selection` describes consecutive subranges, starting with `first_subrange`.
        """


def load_candidate_kernels(device: Device) -> CandidateKernels:
    if device.kind == "cuda":
        from hpcembed.sampling.cuda import candidates as cuda_kernels

        return cuda_kernels
    from hpcembed.sampling.cpu import candidates as cpu_kernels

    return cpu_kernels
