"""The text form of the report of `doctor`."""

from hpcembed.doctor.formatting import format_diagnostics


def test_text_report_has_a_row_per_rank_and_a_line_per_failure():
    common = {"host": "node", "device": "GPU", "free_bytes": 8_000_000, "threads": 4}
    report = {
        "versions": {"NumPy": "2.5"},
        "library": "MPICH 5",
        "transport": "host memory",
        "allreduce": {"latency_seconds": 2e-6, "bytes_a_second": 3e9},
        "directory": {"path": "/scratch", "parallel_write": "passed", "locks": "supported"},
        "ranks": [
            common | {"gpu": "00:06.0", "cores": [0, 1, 2, 8], "failures": {}},
            common | {"gpu": None, "cores": [3], "failures": {"line": "incorrect result"}},
        ],
    }
    for rank_report, directory in zip(report["ranks"], ["/cache", None], strict=True):
        rank_report["caches"] = {"Numba": "/numba", "CuPy": directory}
    assert format_diagnostics(report).splitlines()[3:] == [
        "allreduce: latency 2.0 microseconds, bandwidth 3.0 GB/s on 16 MiB",
        "directory: /scratch",
        "parallel write: passed",
        "locks: supported",
        "Numba cache: /numba",
        "CuPy cache: /cache, none, so every job compiles its kernels; "
        "set XDG_CACHE_HOME to a writable directory",
        "",
        "rank  host  device          free    cores  threads  self-test",
        "0     node  GPU at 00:06.0  8.0 MB  0-2,8  4        passed",
        "1     node  GPU             8.0 MB  3      4        FAILED",
        "rank 1, line: incorrect result",
    ]
