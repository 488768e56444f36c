"""Collectives on device arrays, built on the selected transport."""

from contextlib import AbstractContextManager
from itertools import pairwise

import numpy as np

from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.distributed.mpi import ReduceFunction, counts_to_slices
from hpcembed.runtime.distributed.transports import HostTransport
from hpcembed.runtime.timings import Timings

_MAX_PACKED_ELEMENTS = 1 << 24  # bounds the packed copy in `reduce_scatter_columns`
# An integer of 1 to 6 or 8 bytes is sent as one plane, or as an unsigned low and a signed high one.
_PLANE_DTYPES = [
    [np.dtype(name) for name in names]
    for names in (["i1"], ["i2"], ["u2", "i1"], ["i4"], ["u4", "i1"], ["u4", "i2"], ["i8"])
]


class DeviceCollectives:
    """Collectives on device arrays. They record their time and their traffic."""

    def __init__(self, transport: HostTransport, timings: Timings) -> None:
        self.transport = transport
        self._timings = timings
        self._communicator = transport.communicator
        self._device = transport.device

    def allreduce_sum(self, array: Array) -> None:
        """Collective. Sum a contiguous array of 4-byte or 8-byte numbers in place."""
        if not self._communicator.is_single_rank:
            with self._measure_transfer(array):
                self.transport.allreduce_sum(array)

    def alltoallv(self, array: Array, send_slices: list[slice], receive_counts: list[int]) -> Array:
        """Collective. Send `array[send_slices[r]]` to rank r, and return the rows received."""
        if self._communicator.is_single_rank:
            return array[send_slices[0]]
        incoming = self._device.arrays.empty((sum(receive_counts), *array.shape[1:]), array.dtype)
        with self._measure_transfer(array):
            self.transport.alltoallv(array, send_slices, incoming, counts_to_slices(receive_counts))
        return incoming

    def allgatherv(self, array: Array, counts: list[int] | None = None) -> Array:
        """Collective. Return all ranks' rows in rank order. Passing `counts` saves a message."""
        send_slices = [slice(None)] * self._communicator.size
        counts = counts or self._communicator.allgather(len(array))
        return self.alltoallv(self._device.to_device(array), send_slices, counts)

    def reduce_scatter_records(self, records: Array, dtype: np.dtype, add: ReduceFunction) -> Array:
        """Collective. Return partial sums of this rank's even range of all ranks' records.

        The caller completes the reduction by summing over the first axis.
        """
        if self._communicator.is_single_rank:
            return records[None]
        with self._measure_transfer(records):
            return self.transport.reduce_scatter_records(records, dtype, add)

    def allreduce_records(self, records: Array, dtype: np.dtype, reduce: ReduceFunction) -> None:
        """Collective. Reduce records in place with a custom operation, always on the host."""
        if not self._communicator.is_single_rank:
            with self._measure_transfer(records), self._device.stage_on_host(records) as staged:
                self._communicator.allreduce_records(staged.reshape(-1).view(dtype), reduce)

    def reduce_scatter_columns(self, array: Array, bounds: list[int]) -> None:
        """Collective. Sum an int64 array in place, columns `bounds[r]:bounds[r + 1]` on rank r.

        Ranks send their addends, which need fewer bytes than partial sums would.
        """
        communicator = self._communicator
        if communicator.is_single_rank:
            return
        step = max(1, _MAX_PACKED_ELEMENTS // array[0].size)
        for start in range(0, len(array), step):
            blocks = [array[start : start + step, low:high] for low, high in pairwise(bounds)]
            packed = self._device.arrays.concatenate([block.ravel() for block in blocks])
            max_magnitude = int(to_host(np.maximum(packed.max(), ~packed.min())))
            with self._timings.measure_phase("exchange"):
                dtypes = select_plane_dtypes(max(communicator.allgather(max_magnitude)))
            local_block = blocks[communicator.rank]
            send_slices = counts_to_slices([block.size for block in blocks])
            receive_counts = [local_block.size] * communicator.size
            stacked_shape = (communicator.size, *local_block.shape)
            planes = [
                self.alltoallv(plane, send_slices, receive_counts).reshape(stacked_shape)
                for plane in split_planes(packed, dtypes)
            ]
            local_block[...] = sum_planes(planes)

    def _measure_transfer(self, array: Array) -> AbstractContextManager:
        self._communicator.bytes_sent += array.nbytes
        return self._timings.measure_phase("exchange")


def select_plane_dtypes(max_magnitude: int) -> list[np.dtype]:
    """Return the narrowest planes for integers from `-max_magnitude - 1` to `max_magnitude`."""
    return next(
        dtypes
        for dtypes in _PLANE_DTYPES
        if 8 * sum(dtype.itemsize for dtype in dtypes) > max_magnitude.bit_length()
    )


def split_planes(integers: Array, dtypes: list[np.dtype]) -> list[Array]:
    """Split integers losslessly into their low bits and, with two `dtypes`, their high bits."""
    planes = [integers.astype(dtypes[0])]
    if len(dtypes) > 1:
        planes.append((integers >> 8 * dtypes[0].itemsize).astype(dtypes[1]))
    return planes


def sum_planes(planes: list[Array]) -> Array:
    """Return the int64 sum, along the first axis, of the integers that `planes` encode."""
    total = planes[0].sum(axis=0, dtype=np.int64)
    if len(planes) > 1:
        total += planes[1].sum(axis=0, dtype=np.int64) << 8 * planes[0].itemsize
    return total
