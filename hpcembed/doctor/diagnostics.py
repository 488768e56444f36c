"""The report on a launch: rank placement, allreduce timings, and the results of the checks."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hpcembed.doctor.file_system import diagnose_directory
from hpcembed.doctor.self_test import run_self_test
from hpcembed.runtime.compilation.cache_probe import find_cache_directories
from hpcembed.runtime.context import ExecutionContext, open_context, validate_on_all_ranks
from hpcembed.runtime.distributed.launch import RankPlacement, get_versions, parse_library_name
from hpcembed.runtime.distributed.mpi import MpiComm, get_library_version
from hpcembed.runtime.options import TransportOptions

_LATENCY_MESSAGE_BYTES = 8
BANDWIDTH_MESSAGE_BYTES = 1 << 24
_MIN_TIMING_REPEATS = 3
_MIN_TIMING_SECONDS = 0.3
_TRANSPORT_DESCRIPTIONS = {
    "host": "GPU arrays are staged in pinned host memory",
    "cuda-mpi": "GPU arrays are passed directly to CUDA-aware MPI",
    "nccl": "GPU arrays are sent with NCCL",
}


def run_diagnostics(
    options: TransportOptions, output_directory: Path | None, comm: MpiComm
) -> dict[str, Any]:
    """Collective. Return the report that `hpcembed doctor --json` prints, on every rank."""
    options = validate_on_all_ranks(options, comm)
    with open_context(options, comm) as context:
        communicator, device = context.communicator, context.device
        allreduce_timings = None if communicator.is_single_rank else _benchmark_allreduce(context)
        context.log_info(
            "testing the kernels; the first run compiles them, which can take a minute"
        )
        local_report = {
            **asdict(RankPlacement.from_device(device)),
            "device": device.name,
            "threads": device.threads,
            "free_bytes": device.get_free_memory().unallocated_bytes,
            "caches": _get_cache_directories(context),
            "failures": run_self_test(context),
        }
        rank_reports = communicator.allgather(local_report)
        node_count = len({rank_report["host"] for rank_report in rank_reports})
        return {
            "versions": get_versions(),
            "library": parse_library_name(get_library_version()),
            "transport": _describe_transport(node_count, context),
            "allreduce": allreduce_timings,
            "directory": asdict(diagnose_directory(output_directory, context)),
            "ranks": rank_reports,
        }


def has_failures(report: dict[str, Any]) -> bool:
    has_rank_failures = any(rank_report["failures"] for rank_report in report["ranks"])
    return has_rank_failures or report["directory"]["has_failed"]


def _get_cache_directories(context: ExecutionContext) -> dict[str, str | None]:
    """Return the cache directory of each compiler that the device needs, or None for none."""
    return {
        compiler: str(directory) if directory else None
        for compiler, directory in find_cache_directories().items()
        if compiler == "Numba" or context.device.bus_id
    }


def _describe_transport(node_count: int, context: ExecutionContext) -> str:
    is_gpu = bool(context.device.bus_id)
    parts = [
        _TRANSPORT_DESCRIPTIONS[context.collectives.transport.name] if is_gpu else "host memory",
        "within one node" if node_count == 1 else f"across {node_count} nodes",
    ]
    for line in get_library_version().splitlines():
        if "Device:" in line:  # MPICH's communication layer, such as ch4:ucx
            parts.append(f"over {line.split(':', 1)[1].strip()}")
    return ", ".join(parts)


def _benchmark_allreduce(context: ExecutionContext) -> dict[str, float]:
    """Collective. Return the latency and bandwidth of an allreduce of device arrays."""
    latency_seconds = _time_allreduce(_LATENCY_MESSAGE_BYTES, context)
    transfer_seconds = _time_allreduce(BANDWIDTH_MESSAGE_BYTES, context)
    return {
        "latency_seconds": latency_seconds,
        "bytes_a_second": BANDWIDTH_MESSAGE_BYTES / transfer_seconds,
    }


def _time_allreduce(byte_count: int, context: ExecutionContext) -> float:
    """Collective. Return the median seconds that the allreduce takes on the slowest rank."""
    array = context.device.zeros((byte_count // np.dtype(np.float32).itemsize,), np.float32)
    durations: list[float] = []
    while len(durations) < _MIN_TIMING_REPEATS or sum(durations) < _MIN_TIMING_SECONDS:
        start_time = time.perf_counter()
        context.collectives.allreduce_sum(array)
        durations.append(max(context.communicator.allgather(time.perf_counter() - start_time)))
    return float(np.median(durations))
