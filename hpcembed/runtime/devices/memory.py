"""Memory planning, so that a job which cannot fit on its devices fails before it allocates."""

import platform
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hpcembed.runtime.devices.base import Device, FreeMemory
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError


@dataclass
class MemoryBudget:
    """Device memory for input that could otherwise stay on the host."""

    free_bytes: int

    def try_reserve(self, byte_count: int, headroom: int = 0) -> bool:
        """Reserve `byte_count` if that leaves `headroom` bytes free, and return whether it did."""
        fits = byte_count + headroom <= self.free_bytes
        if fits:
            self.free_bytes -= byte_count
        return fits


class _Demand(NamedTuple):
    """What one rank is about to allocate, and what it sees as free."""

    sizes: dict[str, int]
    free_memory: FreeMemory


class _Constraint(NamedTuple):
    """One limit on memory: the bytes that it leaves per rank, and its text for an error."""

    free_bytes: int
    description: str


def allgather_min_free_bytes(
    sizes: dict[str, int], device: Device, communicator: Communicator
) -> int:
    """Collective. Return the fewest bytes that any rank has left after allocating its `sizes`.

    `sizes` maps purposes to byte counts. The result is negative if some rank lacks the memory.
    """
    return min(_allgather_constraints(sizes, device, communicator)).free_bytes


def require_memory(
    sizes: dict[str, int], advice: str, device: Device, communicator: Communicator
) -> int:
    """Collective. Return `allgather_min_free_bytes`, or raise InputError if that is negative.

    The device keeps its temporary arrays within the result from then on.
    """
    tightest = min(_allgather_constraints(sizes, device, communicator))
    if tightest.free_bytes < 0:
        raise InputError(f"the job cannot fit in {tightest.description}; {advice}")
    device.workspace_bytes = tightest.free_bytes
    return tightest.free_bytes


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"


def _allgather_constraints(
    sizes: dict[str, int], device: Device, communicator: Communicator
) -> Iterator[_Constraint]:
    """Collective. Yield the constraints of each device, which several ranks may share."""
    demands_by_device = defaultdict(list)
    local_demand = _Demand(sizes, device.get_free_memory())
    for host, uuid, demand in communicator.allgather((platform.node(), device.uuid, local_demand)):
        demands_by_device[host, uuid].append(demand)

    for (host, uuid), demands in demands_by_device.items():
        total_sizes = {name: sum(demand.sizes[name] for demand in demands) for name in sizes}
        free_bytes = min(demand.free_memory.unallocated_bytes for demand in demands)
        free_bytes += sum(demand.free_memory.pooled_bytes for demand in demands)
        subject = f"its {len(demands)} ranks need" if len(demands) > 1 else "it needs"
        yield _Constraint(
            (free_bytes - sum(total_sizes.values())) // len(demands),
            f"the {'GPU memory' if uuid else 'memory'} of {host}: "
            f"{subject} {_format_sizes(total_sizes)}, and {format_bytes(free_bytes)} is free",
        )
        if limit := device.memory_limit:
            largest = max(demands, key=lambda demand: sum(demand.sizes.values())).sizes
            yield _Constraint(
                limit - sum(largest.values()),
                f"a max_memory of {limit / 2**20:,.0f}M, or {format_bytes(limit)}: "
                f"a rank needs {_format_sizes(largest)}",
            )


def _format_sizes(sizes: dict[str, int]) -> str:
    breakdown = ", ".join(f"{name} {format_bytes(size)}" for name, size in sizes.items() if size)
    return f"at least {format_bytes(sum(sizes.values()))} ({breakdown})"
