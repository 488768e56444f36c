"""Helpers that launch subprocesses and MPI jobs."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest


class MpiInstallation(NamedTuple):
    """An MPI launcher, and the matching shared library for mpi4py to load."""

    launcher: str | Path
    library: str | Path


class JobResult(NamedTuple):
    """The exit code of a job, and its combined stdout and stderr."""

    exit_code: int
    log: str


PYTHON_BIN_DIRECTORY = Path(sys.executable).parent
# The MPICH wheel and Debian's Open MPI.
MPI_LIBRARIES = {
    "mpich": MpiInstallation(
        PYTHON_BIN_DIRECTORY / "mpiexec.hydra", PYTHON_BIN_DIRECTORY.parent / "lib/libmpi.so.12"
    ),
    "openmpi": MpiInstallation("mpiexec.openmpi", "libmpi.so.40"),
}
DEFAULT_MPI = os.environ.get("HPCEMBED_TEST_MPI")
_ENVIRONMENT_OVERRIDES = {
    "PATH": f"{PYTHON_BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # there may be more ranks than cores
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
_POLL_INTERVAL_SECONDS = 0.002

parametrize_mpi = pytest.mark.parametrize("mpi", MPI_LIBRARIES)


def find_launcher(mpi=DEFAULT_MPI):
    """Return the path of an MPI library's launcher, or skip the test if it is not installed."""
    name = MPI_LIBRARIES[mpi].launcher if mpi else "mpiexec"
    path = shutil.which(name, path=_ENVIRONMENT_OVERRIDES["PATH"])
    return path or pytest.skip(f"{mpi} is not installed")


def build_environment(mpi=DEFAULT_MPI):
    """Return the environment variables of a subprocess that loads the library named `mpi`."""
    environment = os.environ | _ENVIRONMENT_OVERRIDES
    if mpi and find_launcher(mpi):
        environment["MPI4PY_LIBMPI"] = str(MPI_LIBRARIES[mpi].library)
    return environment


def build_python_command(*arguments, rank_count=None, mpi=DEFAULT_MPI):
    """Return a Python command line, which uses an MPI launcher if `rank_count` is set."""
    launcher = [find_launcher(mpi), "-n", str(rank_count)] if rank_count else []
    return [*launcher, sys.executable, *map(str, arguments)]


def run_command(command, env, timeout=120):
    # timeout(1) sends SIGTERM, so the launcher terminates its ranks. The SIGKILL that subprocess
    # sends on a timeout would orphan them.
    command = ["timeout", "--kill-after=5", str(timeout), *map(str, command)]
    return subprocess.run(
        command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


def run_python(*arguments, rank_count=None, mpi=DEFAULT_MPI, timeout=120):
    command = build_python_command(*arguments, rank_count=rank_count, mpi=mpi)
    return run_command(command, build_environment(mpi), timeout)


def run_cli(*arguments, rank_count=None, mpi=DEFAULT_MPI, expected_exit_code=0):
    """Run `hpcembed`, check its exit code and that it printed no traceback, and return it."""
    process = run_python("-m", "hpcembed", *arguments, rank_count=rank_count, mpi=mpi)
    assert process.returncode == expected_exit_code, process.stderr
    assert "Traceback" not in process.stderr
    return process


def wait_until(condition, timeout=90):
    """Poll `condition` and return its first truthy result. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


def find_rank_pids(output):
    """Return the sorted IDs of the Python processes that have `output` as an argument."""
    pids = []
    for process_directory in Path("/proc").glob("[0-9]*"):
        try:
            arguments = (process_directory / "cmdline").read_bytes().decode().split("\0")
        except OSError:
            continue
        if str(output) in arguments and Path(arguments[0]).name.startswith("python"):
            pids.append(int(process_directory.name))
    return sorted(pids)


class BackgroundJob:
    """A context manager that runs `hpcembed` in the background and kills it on exit."""

    def __init__(self, *arguments, output, rank_count=None, mpi=DEFAULT_MPI):
        self._output = output
        python_arguments = ["-m", "hpcembed", *arguments, "-o", output]
        self.process = subprocess.Popen(
            build_python_command(*python_arguments, rank_count=rank_count, mpi=mpi),
            env=build_environment(mpi),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        for pid in find_rank_pids(self._output):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.communicate()

    def wait_for(self, condition):
        """Wait until `condition` holds. Fail with the job's log if it exits first."""
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.communicate()[0]

    def wait_for_exit(self, timeout=30):
        log = self.process.communicate(timeout=timeout)[0]
        return JobResult(self.process.returncode, log)
