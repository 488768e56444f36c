"""`DeltaKernels` on the GPU, with one thread per element."""

from hpcembed.runtime.compilation.cuda_kernel import Kernel
from hpcembed.runtime.devices.base import Array

_BLOCK_SIZE = 256


def write_deltas(tables: Array, synced_tables: Array, rows: Array, records: Array) -> None:
    _launch_kernel("write_deltas", tables, synced_tables, rows, records)


def apply_merged_deltas(
    tables: Array, synced_tables: Array, rows: Array, records: Array, merged_deltas: Array
) -> None:
    _launch_kernel("apply_merged_deltas", tables, synced_tables, rows, records, merged_deltas)


def _launch_kernel(
    name: str, tables: Array, synced_tables: Array, rows: Array, *arrays: Array
) -> None:
    row_count, padded_dim = len(rows), tables.shape[1]
    kernel = Kernel("embedding/cuda/deltas.cu", name, _BLOCK_SIZE)
    kernel.launch_threads(
        row_count * padded_dim, tables, synced_tables, rows, row_count, padded_dim, *arrays
    )
