"""The text form of the report."""

from itertools import groupby
from typing import Any

from hpcembed.doctor.diagnostics import BANDWIDTH_MESSAGE_BYTES
from hpcembed.inspection.formatting import format_table
from hpcembed.runtime.devices.memory import format_bytes

_NO_CACHE = "none, so every job compiles its kernels; set XDG_CACHE_HOME to a writable directory"


def format_diagnostics(report: dict[str, Any]) -> str:
    """Return the report of `run_diagnostics` as text."""
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    rows = [["rank", "host", "device", "free", "cores", "threads", "self-test"]]
    failure_lines = []
    for rank, rank_report in enumerate(report["ranks"]):
        rows.append(_format_rank_row(rank, rank_report))
        for name, message in rank_report["failures"].items():
            failure_lines.append(f"rank {rank}, {name}: {message}")
    lines = [
        f"versions: {versions}",
        f"MPI library: {report['library']}",
        f"transport: {report['transport']}",
        f"allreduce: {_format_allreduce_timings(report['allreduce'])}",
        f"directory: {report['directory']['path']}",
        f"parallel write: {report['directory']['parallel_write']}",
        f"locks: {report['directory']['locks']}",
        *_format_cache_lines([rank_report["caches"] for rank_report in report["ranks"]]),
        "",
        *format_table(rows),
        *failure_lines,
    ]
    return "\n".join(lines)


def _format_allreduce_timings(timings: dict[str, float] | None) -> str:
    if timings is None:
        return "not timed on a single rank"
    return (
        f"latency {timings['latency_seconds'] * 1e6:,.1f} microseconds, bandwidth "
        f"{format_bytes(timings['bytes_a_second'])}/s on {BANDWIDTH_MESSAGE_BYTES >> 20} MiB"
    )


def _format_cache_lines(caches_by_rank: list[dict[str, str | None]]) -> list[str]:
    lines = []
    for compiler in caches_by_rank[0]:
        directories = dict.fromkeys(caches[compiler] or _NO_CACHE for caches in caches_by_rank)
        lines.append(f"{compiler} cache: {', '.join(directories)}")
    return lines


def _format_rank_row(rank: int, rank_report: dict[str, Any]) -> list[str]:
    bus_id = rank_report["gpu"]
    return [
        str(rank),
        rank_report["host"],
        rank_report["device"] + (f" at {bus_id}" if bus_id else ""),
        format_bytes(rank_report["free_bytes"]),
        _format_cpu_list(rank_report["cores"]),
        str(rank_report["threads"]),
        "FAILED" if rank_report["failures"] else "passed",
    ]


def _format_cpu_list(cores: list[int]) -> str:
    """Return sorted core numbers in the format of taskset, such as 0-7,16."""
    ranges = []
    # Consecutive cores have the same difference between their number and their index.
    for _, group in groupby(enumerate(cores), lambda item: item[1] - item[0]):
        first, *others = (core for _, core in group)
        ranges.append(f"{first}-{others[-1]}" if others else str(first))
    return ",".join(ranges)
