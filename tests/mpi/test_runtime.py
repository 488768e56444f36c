"""Resource sharing, error propagation and consistency checks across ranks."""

import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI

from hpcembed import InputError, Word2Vec
from hpcembed.readers.files.discovery import resolve_input_files
from hpcembed.runtime import checksums
from hpcembed.runtime.context import open_context
from hpcembed.runtime.devices.memory import require_memory
from hpcembed.runtime.distributed import mpi
from hpcembed.runtime.options import Options


def test_total_thread_count_does_not_exceed_core_count(communicator):
    thread_counts = communicator.allgather(communicator.get_core_count())
    core_count = len(set().union(*communicator.allgather(os.sched_getaffinity(0))))
    assert core_count - communicator.size < sum(thread_counts) <= max(core_count, communicator.size)


def test_ranks_on_one_device_share_its_memory(comm, communicator, device):
    with open_context(Options(device=device), comm) as context:
        local_free_bytes = context.device.get_free_memory().unallocated_bytes
        free_bytes = min(communicator.allgather(local_free_bytes))
        if len(set(communicator.allgather(context.device.uuid))) > 1:
            pytest.skip("each rank has a dedicated GPU")
        sizes = {"tables": free_bytes * 2 // 3}  # fits once, but not twice
        with pytest.raises(InputError, match=f"its {comm.size} ranks need at least"):
            require_memory(sizes, "", context.device, context.communicator)


def test_input_error_on_one_rank_is_raised_on_all_ranks(communicator):
    with (
        pytest.raises(InputError, match="last rank"),
        communicator.abort_on_partial_failure(),
        communicator.allgather_errors(),
    ):
        if communicator.rank == communicator.size - 1:
            raise InputError("invalid input on the last rank")


def test_checksum_is_independent_of_shard_boundaries(communicator, monkeypatch):
    monkeypatch.setattr(checksums, "BLOCK_BYTES", 16)
    rng = np.random.default_rng(0)
    for length in rng.integers(40, size=100):
        array = rng.integers(1000, size=length).astype(np.int16)
        boundaries = np.sort(rng.integers(length + 1, size=communicator.size - 1))
        shard = np.split(array, boundaries)[communicator.rank]
        assert checksums.compute_checksum(shard, communicator) == checksums.compute_checksum(array)


@pytest.mark.parametrize(
    ("rank_1_files", "message"),
    [
        ({"a": "one", "b": "two"}, None),
        ({"a": "one", "b": "too"}, "data/b has different contents"),
        ({"a": "one", "b": "three"}, "data/b has 5 bytes, but 3"),
        ({"a": "one"}, "data/b is missing"),
        ({"a": "one", "b": "two", "c": ""}, "data/c is present"),
        ({}, "data: directory contains no files"),
    ],
)
def test_input_files_must_match_across_ranks(
    communicator, shared_directory, monkeypatch, rank_1_files, message
):
    working_directory = shared_directory / str(communicator.rank)
    (working_directory / "data").mkdir(parents=True)
    monkeypatch.chdir(working_directory)
    local_files = rank_1_files if communicator.rank == 1 else {"a": "one", "b": "two"}
    for name, text in local_files.items():
        (working_directory / "data" / name).write_text(text)
    if message is None:
        input_files = resolve_input_files("data", "utf-8", communicator)
        assert list(map(str, input_files)) == ["data/a", "data/b"]
    else:
        with pytest.raises(InputError, match=f"different input: for rank 1 .*{message}"):
            resolve_input_files("data", "utf-8", communicator)


def test_version_must_match_across_ranks(comm, monkeypatch):
    monkeypatch.setattr("hpcembed.__version__", f"0.{comm.rank}")
    with pytest.raises(InputError, match=r"same version of hpcembed.* rank 1 has '0\.1'"):
        Word2Vec().fit([["a", "b"]], comm)


def test_allgather_limits_the_size_of_its_collective_message(communicator, monkeypatch):
    def allgather_with_limit(value):
        assert len(pickle.dumps(value)) < 1000
        return MPI.COMM_WORLD.allgather(value)

    monkeypatch.setattr(mpi, "_MAX_MESSAGE_BYTES", 1000)
    communicator._comm = SimpleNamespace(allgather=allgather_with_limit)
    for last_length in (0, 5, 5000):
        values = [*["short"] * (communicator.size - 1), "x" * last_length]
        assert communicator.allgather(values[communicator.rank]) == values


@pytest.mark.skipif("HPCEMBED_TEST_LARGE" not in os.environ, reason="needs 20 GB per rank")
def test_allgather_of_more_than_2_gb(communicator):
    lengths = [2**31 + 1, *range(1, communicator.size)]
    local_value = {"ones": np.ones(lengths[communicator.rank], np.uint8)}
    gathered = communicator.allgather(local_value)
    assert [np.count_nonzero(value["ones"]) for value in gathered] == lengths


@pytest.mark.parametrize(
    ("vendor", "reported", "expected"),
    [
        (("Open MPI", (4, 1, 6)), 1, None),
        (("Open MPI", (4, 1, 6)), 0, False),
        (("Open MPI", (5, 0, 0)), 1, True),
        (("MPICH", (4, 2, 0)), 1, True),
    ],
)
def test_cuda_support_of_open_mpi_4_is_not_trusted(monkeypatch, vendor, reported, expected):
    library = SimpleNamespace(MPIX_Query_cuda_support=lambda: reported)
    monkeypatch.setattr(mpi.ctypes, "CDLL", lambda _: library)
    monkeypatch.setattr(MPI, "get_vendor", lambda: vendor)
    assert mpi.query_cuda_support() is expected
