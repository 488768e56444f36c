"""The host memory that this process can still allocate, within the limits of its control groups.

Slurm enforces --mem on the groups of the job and of the step, which are ancestors of a task's
group, so the limits and the usage of every ancestor count.
"""

import math
import os
import platform
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpcembed.runtime.errors import InputError

_PROC_DIRECTORY = Path("/proc")
_MAX_BYTES_PER_SECOND = 2e10  # at which the ranks of a node fill memory
_MIN_FREE_FRACTION = 1 / 16  # of the initially free memory; it covers the items in progress


class _Headroom(NamedTuple):
    """The bytes that one control group, or the node, has left. Infinity means no limit."""

    memory: float
    swap: float
    total: float  # a bound on the sum of the other two


class _Mount(NamedTuple):
    """A line of /proc/self/mountinfo."""

    device: str  # as major:minor
    root: Path  # the directory of the file system that appears at `mount_point`
    mount_point: Path
    file_system_type: str
    options: list[str]


def read_free_host_memory() -> int:
    """Return the bytes that can be allocated before the kernel kills a process.

    Kernel caches count as free. Shared memory, tmpfs files and pinned memory do not. Swap counts
    as far as the groups may use it, but never raises the result above a group's memory limit.
    """
    kibibytes = _read_counters(_PROC_DIRECTORY / "meminfo")
    node = _Headroom(1024 * kibibytes["MemAvailable"], 1024 * kibibytes["SwapFree"], math.inf)
    memory, swap, total = map(min, zip(node, *_read_cgroup_headrooms(), strict=True))
    return int(max(0, min(memory + max(0, swap), total)))


def guard_host_memory[Item](items: Iterable[Item], message: str) -> Iterator[Item]:
    """Yield `items`, but raise InputError with `message` before they exhaust the host memory."""
    free_bytes = read_free_host_memory()
    min_free_bytes = _MIN_FREE_FRACTION * free_bytes
    check_time = time.monotonic()
    for item in items:
        # A check costs milliseconds, so it waits until the memory could have run low.
        if time.monotonic() - check_time >= (free_bytes - min_free_bytes) / _MAX_BYTES_PER_SECOND:
            free_bytes, check_time = read_free_host_memory(), time.monotonic()
            if free_bytes < min_free_bytes:
                raise InputError(
                    f"the job cannot fit in the memory of {platform.node()}: {message}"
                )
        yield item


def is_memory_backed(directory: Path) -> bool:
    """Return whether files in `directory` count against the memory limit of their writer."""
    device_number = directory.stat().st_dev
    device = f"{os.major(device_number)}:{os.minor(device_number)}"
    return any(
        mount.device == device and mount.file_system_type == "tmpfs" for mount in _read_mounts()
    )


def _read_cgroup_headrooms() -> Iterator[_Headroom]:
    for mount, directory in _find_cgroup_directories():
        read_headroom = (
            _read_v1_headroom if mount.file_system_type == "cgroup" else _read_v2_headroom
        )
        # A v2 group has no such files if it is the root, or if the controller is disabled for it.
        with suppress(OSError):
            yield read_headroom(directory)


def _read_v1_headroom(directory: Path) -> _Headroom:
    counters = _read_counters(directory / "memory.stat")
    # The file lists exclude shared memory and locked pages, which the counter "cache" includes.
    cache_bytes = counters.get("total_active_file", 0) + counters.get("total_inactive_file", 0)
    # Kernel memory is mostly the caches of dentries and inodes, which v1 does not itemize.
    kernel_bytes = _read_number(directory / "memory.kmem.usage_in_bytes", 0)
    # The hierarchical limits also cover the ancestors that a container hides.
    limit = counters.get("hierarchical_memory_limit", math.inf)
    combined_limit = counters.get("hierarchical_memsw_limit", math.inf)
    usage = _read_number(directory / "memory.usage_in_bytes", 0) - cache_bytes - kernel_bytes
    combined_usage = usage + counters.get("total_swap", 0)
    can_swap = _read_number(directory / "memory.swappiness", 1) > 0
    return _Headroom(
        limit - usage, math.inf if can_swap else 0, min(limit, combined_limit - combined_usage)
    )


def _read_v2_headroom(directory: Path) -> _Headroom:
    counters = _read_counters(directory / "memory.stat")
    cache_names = ("active_file", "inactive_file", "slab_reclaimable")
    cache_bytes = sum(counters.get(name, 0) for name in cache_names)
    # Above memory.high the kernel does not kill a process, but throttles it almost to a halt.
    limit = min(_read_number(directory / name) for name in ("memory.max", "memory.high"))
    usage = _read_number(directory / "memory.current", 0) - cache_bytes
    swap_usage = _read_number(directory / "memory.swap.current", 0)
    return _Headroom(limit - usage, _read_number(directory / "memory.swap.max") - swap_usage, limit)


def _find_cgroup_directories() -> Iterator[tuple[_Mount, Path]]:
    """Yield the directories of this process's memory group and of its visible ancestors."""
    mounts = list(_read_mounts())
    for line in _read_text(_PROC_DIRECTORY / "self/cgroup").splitlines():
        _, controllers, group_name = line.split(":", 2)
        group = Path(group_name)
        for mount in mounts:
            is_v1 = "memory" in controllers.split(",") and "memory" in mount.options
            is_v2 = not controllers and mount.file_system_type == "cgroup2"
            # A container may mount only a subtree, which need not contain the group.
            if (is_v1 or is_v2) and group.is_relative_to(mount.root):
                relative_path = group.relative_to(mount.root)
                if ".." not in relative_path.parts:
                    for ancestor in (relative_path, *relative_path.parents):
                        yield mount, mount.mount_point / ancestor


def _read_mounts() -> Iterator[_Mount]:
    for line in _read_text(_PROC_DIRECTORY / "self/mountinfo").split("\n")[:-1]:
        fields = line.split(" ")
        file_system_type, _, options = fields[fields.index("-") + 1 :][:3]
        if file_system_type in ("cgroup", "cgroup2", "tmpfs"):
            root, mount_point = map(_unescape_path, fields[3:5])
            yield _Mount(fields[2], root, mount_point, file_system_type, options.split(","))


def _unescape_path(text: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text))


def _read_counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+):? +(\d+)", path.read_text())}


def _read_number(path: Path, default: float = math.inf) -> float:
    """Return the number in a file, or `default` if the file is missing or contains "max"."""
    text = _read_text(path).strip()
    return int(text) if text.isdecimal() else default


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
