"""Fixtures of the tests that run under mpiexec."""

import os

import pytest
from mpi4py import MPI

from hpcembed.runtime.distributed.mpi import Communicator

if "HPCEMBED_TEST_NCCL" in os.environ:
    # NCCL requires one GPU per rank on a host, so each rank gets a distinct host ID, and the ranks
    # communicate over the loopback interface.
    os.environ.update(NCCL_HOSTID=f"host-{MPI.COMM_WORLD.rank}", NCCL_SOCKET_IFNAME="lo")


@pytest.fixture(autouse=True)
def require_main_thread_for_mpi(monkeypatch):
    """Fail any collective on a worker thread, since commands initialize MPI as THREAD_FUNNELED."""

    def get_attribute(communicator, name):
        assert name not in ("_comm", "_large_comm") or MPI.Is_thread_main()
        return object.__getattribute__(communicator, name)

    monkeypatch.setattr(Communicator, "__getattribute__", get_attribute)


@pytest.fixture
def comm():
    return MPI.COMM_WORLD


@pytest.fixture
def communicator(comm):
    return Communicator(comm)


@pytest.fixture
def shared_directory(communicator, tmp_path_factory):
    """Collective. Return a temporary directory that is the same on all ranks."""
    return communicator.bcast_from_root(lambda: tmp_path_factory.mktemp("shared"))
