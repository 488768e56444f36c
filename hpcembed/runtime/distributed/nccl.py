"""The NCCL transport. Every call synchronizes, because concurrent NCCL and MPI can deadlock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import cupy
from cupy.cuda import nccl, runtime

from hpcembed.runtime.devices.base import Array, Device
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.distributed.transports import CudaMpiTransport, translate_transport_errors
from hpcembed.runtime.errors import CommunicationError

_CUDA_ERROR_NOT_READY = 600


class NcclTransport(CudaMpiTransport):
    """Sends device arrays through NCCL. Construction is collective."""

    name = "nccl"

    def __init__(self, communicator: Communicator, device: Device) -> None:
        super().__init__(communicator, device)
        get_unique_id = translate_transport_errors(self.name)(nccl.get_unique_id)
        unique_id = communicator.bcast_from_root(get_unique_id)
        self._nccl_comm = nccl.NcclCommunicator(communicator.size, unique_id, communicator.rank)

    def allreduce_sum(self, array: Array) -> None:
        datatype = getattr(nccl, f"NCCL_{array.dtype.name.upper()}")
        pointer = array.data.ptr
        with self._run_operation() as stream:
            self._nccl_comm.allReduce(pointer, pointer, array.size, datatype, nccl.NCCL_SUM, stream)

    def alltoallv(
        self,
        outgoing: Array,
        send_slices: list[slice],
        incoming: Array,
        receive_slices: list[slice],
    ) -> None:
        with self._run_operation() as stream:
            nccl.groupStart()  # outside a group, each send would block until its receive
            for post, array, slices in (
                (self._nccl_comm.send, outgoing, send_slices),
                (self._nccl_comm.recv, incoming, receive_slices),
            ):
                for peer, rows in enumerate(slices):
                    message = array[rows]
                    if message.size:
                        post(message.data.ptr, message.nbytes, nccl.NCCL_UINT8, peer, stream)
            nccl.groupEnd()

    def close(self) -> None:
        self._nccl_comm.destroy()

    @contextmanager
    def _run_operation(self) -> Iterator[int]:
        """Yield the stream on which to enqueue an operation, and wait for that operation."""
        stream = cupy.cuda.get_current_stream()
        try:
            yield stream.ptr
            # After a network error the kernel never finishes, so `synchronize` would not return.
            while runtime.streamQuery(stream.ptr) == _CUDA_ERROR_NOT_READY:
                self._nccl_comm.check_async_error()
                os.sched_yield()  # NCCL's proxy thread may need this core
        except nccl.NcclError as error:
            self._nccl_comm.abort()  # terminates the kernel
            raise CommunicationError(
                f"NCCL failed ({error}); set NCCL_DEBUG=WARN for details"
            ) from error
        stream.synchronize()  # raises any CUDA error
