"""Launches of the tests in tests/mpi, and of a script that fails on some ranks."""

from pathlib import Path

import pytest
from support.processes import DEFAULT_MPI, parametrize_mpi, run_python

MPI_TEST_DIRECTORY = Path(__file__).parents[1] / "mpi"
TIMEOUT_EXIT_CODE = 124  # of timeout(1)
# The message is concatenated so that a source line in a traceback does not match it.
PARTIALLY_FAILING_SCRIPT = """
from mpi4py import MPI
import hpcembed

def generate_sentences():
    yield ["a", "b"]
    if MPI.COMM_WORLD.rank > 0:
        raise RuntimeError("the generator" + " failed")

hpcembed.Word2Vec(device="cpu").fit(generate_sentences(), MPI.COMM_WORLD)
"""


def run_mpi_tests(path, device, rank_count, mpi):
    """Run pytest on every rank. With `-m mpi4py`, a failure on one rank aborts all ranks."""
    process = run_python(
        *("-m", "mpi4py", "-m", "pytest", path),
        *("-xq", "-p", "no:cacheprovider", f"--device={device}"),
        rank_count=rank_count,
        mpi=mpi,
        timeout=540,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count(" passed") == rank_count


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("rank_count", "mpi"), [(2, DEFAULT_MPI), (3, "openmpi"), (4, DEFAULT_MPI)]
)
def test_mpi_suite_passes(device, rank_count, mpi):
    run_mpi_tests(MPI_TEST_DIRECTORY, device, rank_count, mpi)


def test_readers_on_up_to_seven_ranks():
    run_mpi_tests(MPI_TEST_DIRECTORY / "test_readers.py", "cpu", 7, DEFAULT_MPI)


def test_nccl_between_ranks_with_distinct_host_ids(device, monkeypatch):
    if device != "cuda" or not pytest.importorskip("cupy.cuda.nccl").available:
        pytest.skip("requires a GPU and NCCL")
    monkeypatch.setenv("HPCEMBED_TEST_NCCL", "1")
    run_mpi_tests(MPI_TEST_DIRECTORY / "test_transports.py", device, 3, DEFAULT_MPI)


@parametrize_mpi
def test_error_on_some_ranks_aborts_all_with_one_message(mpi):
    process = run_python("-c", PARTIALLY_FAILING_SCRIPT, rank_count=3, mpi=mpi, timeout=60)
    assert process.returncode not in (0, TIMEOUT_EXIT_CODE)
    assert process.stderr.count("the generator failed") == 1
    assert "rank 1: " in process.stderr


def test_invalid_output_on_one_rank_aborts_all_ranks():
    script = """
from mpi4py import MPI
import hpcembed

comm = MPI.COMM_WORLD
hpcembed.Word2Vec(device="cpu").fit([["a", "b"]], comm, output=5 if comm.rank else None)
"""
    process = run_python("-c", script, rank_count=2, timeout=60)
    assert process.returncode not in (0, TIMEOUT_EXIT_CODE)
    assert "rank 1: " in process.stderr
