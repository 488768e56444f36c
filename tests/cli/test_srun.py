"""`hpcembed-srun` on a machine without Slurm."""

import pytest
from support.processes import PYTHON_BIN_DIRECTORY, build_environment, run_command


def run_without_slurm(*arguments):
    command = ["env", "PATH=/nonexistent", PYTHON_BIN_DIRECTORY / "hpcembed-srun"]
    return run_command([*command, *arguments], build_environment())


@pytest.mark.parametrize("arguments", [[], ["--help"], ["--version"], ["boost", "--help"]])
def test_help_and_version_need_no_job_step(arguments):
    process = run_without_slurm(*arguments)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(("Usage: hpcembed", "hpcembed "))


def test_missing_srun_is_reported_without_a_traceback():
    process = run_without_slurm("doctor")
    assert process.returncode == 2
    assert process.stderr.startswith("error: srun is not on the PATH")
