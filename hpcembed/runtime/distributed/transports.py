"""Transports, which move device arrays between ranks. Every call has completed when it returns."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hpcembed.runtime.devices.base import Array, Device
from hpcembed.runtime.distributed.mpi import Communicator, ReduceFunction, counts_to_slices
from hpcembed.runtime.errors import CommunicationError


class HostTransport:
    """Stages arrays in host memory, which works with any MPI library. Others extend it."""

    name = "host"

    def __init__(self, communicator: Communicator, device: Device) -> None:
        self.communicator = communicator
        self.device = device

    def allreduce_sum(self, array: Array) -> None:
        """Collective. Sum `array` over the ranks, in place."""
        with self.device.stage_on_host(array) as staged:
            self.communicator.allreduce_sum(staged)

    def alltoallv(
        self,
        outgoing: Array,
        send_slices: list[slice],
        incoming: Array,
        receive_slices: list[slice],
    ) -> None:
        """Collective. Exchange `outgoing[send_slices[r]]` for `incoming[receive_slices[r]]`."""
        with (
            self.device.stage_on_host(outgoing, is_written=False) as staged_outgoing,
            self.device.stage_on_host(incoming, is_read=False) as staged_incoming,
        ):
            self.communicator.alltoallv(
                [staged_outgoing[rows] for rows in send_slices],
                [staged_incoming[rows] for rows in receive_slices],
            )

    def reduce_scatter_records(self, records: Array, dtype: np.dtype, add: ReduceFunction) -> Array:
        """Collective. Return a stack of partial sums of this rank's even range of the records.

        Here MPI applies `add` as a custom operation, so the stack has one entry.
        """
        with self.device.stage_on_host(records, is_written=False) as staged:
            sums = self.communicator.reduce_scatter_records(staged.reshape(-1).view(dtype), add)
        stacked = sums.view(records.dtype).reshape(1, len(sums), records.shape[1])
        return self.device.to_device(stacked)

    def close(self) -> None:
        """Collective. Release the transport's resources."""


class CudaMpiTransport(HostTransport):
    """Passes device arrays to CUDA-aware MPI, which does not wait for running kernels itself."""

    name = "cuda-mpi"

    def allreduce_sum(self, array: Array) -> None:
        self.device.synchronize()
        self.communicator.allreduce_sum(array)

    def alltoallv(
        self,
        outgoing: Array,
        send_slices: list[slice],
        incoming: Array,
        receive_slices: list[slice],
    ) -> None:
        self.device.synchronize()
        self.communicator.alltoallv(
            [outgoing[rows] for rows in send_slices], [incoming[rows] for rows in receive_slices]
        )

    def reduce_scatter_records(self, records: Array, dtype: np.dtype, add: ReduceFunction) -> Array:
        # A custom operation cannot read device memory, so the stack has each rank's records.
        rank_count, column_count = self.communicator.size, records.shape[1]
        counts = self.communicator.get_even_counts(len(records))
        local_count = counts[self.communicator.rank]
        incoming = self.device.arrays.empty((rank_count * local_count, column_count), records.dtype)
        receive_slices = counts_to_slices([local_count] * rank_count)
        self.alltoallv(records, counts_to_slices(counts), incoming, receive_slices)
        return incoming.reshape(rank_count, local_count, column_count)


@contextmanager
def translate_transport_errors(name: str) -> Iterator[None]:
    """Turn a failure of the transport `name` into an error that suggests the host's."""
    try:
        yield
    except CommunicationError:
        raise
    except RuntimeError as error:  # the base class of NCCL, CUDA and MPI errors
        raise CommunicationError(
            f"{name} failed ({error}); set transport to host to avoid it"
        ) from error
