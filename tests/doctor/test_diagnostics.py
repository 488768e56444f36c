"""The report of the `doctor` command."""

import json
import os
import re
from pathlib import Path

from support.processes import parametrize_mpi, run_cli


@parametrize_mpi
def test_report_describes_every_rank(device, mpi, tmp_path):
    arguments = ["--json", "--device", device, "--output-directory", tmp_path]
    process = run_cli("doctor", *arguments, rank_count=2, mpi=mpi)
    report = json.loads(process.stdout)
    assert report["library"].lower().replace(" ", "").startswith(mpi)
    assert min(report["allreduce"].values()) > 0
    for rank_report in report["ranks"]:
        assert rank_report["failures"] == {}
        assert bool(rank_report["gpu"]) == (device == "cuda")
        assert rank_report["host"] == os.uname().nodename
        assert rank_report["cores"] == sorted(os.sched_getaffinity(0))
        assert len(rank_report["caches"]) == (2 if device == "cuda" else 1)
        assert all(Path(directory).is_dir() for directory in rank_report["caches"].values())
    assert len(report["ranks"]) == 2
    assert report["directory"] == {
        "path": str(tmp_path),
        "parallel_write": "passed",
        "locks": "enforced on all ranks",
        "has_failed": False,
    }
    assert not any(tmp_path.iterdir())


def test_missing_output_directory_fails_but_the_report_is_complete(tmp_path):
    arguments = ["--device", "cpu", "--output-directory", tmp_path / "missing"]
    report = run_cli("doctor", *arguments, expected_exit_code=1).stdout
    assert re.search("parallel write: FAILED: .*missing does not exist", report)
    assert report.endswith(" passed\n")
