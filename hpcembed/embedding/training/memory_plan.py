"""The division of a device's memory.

The tables have priority, then one batch of examples, and then the input, which is streamed in pages
if it does not fit.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hpcembed.embedding.training.model import compute_padded_dim
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.memory import MemoryBudget, require_memory

MAX_BATCH_SIZES = {"cpu": 1 << 22, "cuda": 1 << 24}  # a GPU needs more to amortize a launch
_MIN_BATCH_SIZE = 1 << 12
_USABLE_FRACTION = 0.8  # the remainder covers library workspaces and fragmentation
_AUXILIARY_BYTES_PER_ROW = 32  # damping threshold, alias table entry and merge statistics
_BATCH_BYTES_PER_EXAMPLE = 12
_PAGE_BYTES_PER_EXAMPLE = 4
_PAGE_BUFFER_COUNT = 2


class TableShape(NamedTuple):
    """The size of one model's parameters on a rank."""

    row_count: int  # over all tables of the model
    dim: int

    @property
    def byte_count(self) -> int:
        return 4 * self.row_count * compute_padded_dim(self.dim)


@dataclass
class MemoryPlan(MemoryBudget):
    """The batch size, and the memory that remains for the input. It is equal on all ranks."""

    batch_size: int  # the examples that a rank draws and trains on at a time

    @classmethod
    def from_allocations(
        cls, allocations: dict[str, int], advice: str, context: ExecutionContext
    ) -> "MemoryPlan":
        """Collective. Plan the memory that remains after `allocations`, in bytes by purpose.

        If they do not fit, raise an InputError that ends with `advice`.
        """
        device = context.device
        free_bytes = require_memory(allocations, advice, device, context.communicator)
        usable_bytes = int(_USABLE_FRACTION * free_bytes)
        bytes_per_example = _BATCH_BYTES_PER_EXAMPLE + _PAGE_BUFFER_COUNT * _PAGE_BYTES_PER_EXAMPLE
        batch_size = min(usable_bytes // bytes_per_example, MAX_BATCH_SIZES[device.kind])
        batch_size = max(batch_size, _MIN_BATCH_SIZE)
        return cls(usable_bytes - _BATCH_BYTES_PER_EXAMPLE * batch_size, batch_size)

    @property
    def buffer_bytes(self) -> int:
        """The size of the page buffers of streamed input."""
        return _PAGE_BUFFER_COUNT * _PAGE_BYTES_PER_EXAMPLE * self.batch_size

    def count_pages(self, input_bytes: int, input_name: str, context: ExecutionContext) -> int:
        """Collective. Return the number of pages for this rank's input, which is 1 if it fits."""
        page_count = 1
        if input_bytes > self.free_bytes:
            page_bytes = _PAGE_BYTES_PER_EXAMPLE * self.batch_size
            page_count = max(1, math.ceil(input_bytes / page_bytes))
        max_page_count = max(context.communicator.allgather(page_count))
        if max_page_count > 1:
            context.log_info(f"streaming the {input_name} in {max_page_count:,} pages per rank")
        return page_count


def estimate_model_bytes(shapes: Iterable[TableShape]) -> int:
    """Return the memory of the tables and of their per-row auxiliary arrays."""
    return sum(shape.byte_count + shape.row_count * _AUXILIARY_BYTES_PER_ROW for shape in shapes)
