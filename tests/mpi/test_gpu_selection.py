"""The GPUs that the ranks of one node select, on a model of a node that has several."""

import os

import numpy as np
import pytest
from support.fake_gpus import install_gpus

from hpcembed import InputError
from hpcembed.runtime.context import open_context
from hpcembed.runtime.devices.memory import require_memory
from hpcembed.runtime.devices.paging import PageLoader
from hpcembed.runtime.distributed import selection
from hpcembed.runtime.options import Options, TransportOptions
from hpcembed.runtime.threads import map_in_threads


def test_rank_creates_a_context_only_on_its_assigned_gpu(comm, monkeypatch):
    driver = install_gpus(monkeypatch, range(comm.size))
    with open_context(Options(device="cuda"), comm) as context:
        pages = PageLoader([np.arange(8)], [0, 4, 8], context.device)
        assert pages[0] and pages[1]

        def get_indices_in_nested_pool(_):
            return list(map_in_threads(lambda _: driver.get_current_index(), [0], 1))

        assert list(map_in_threads(get_indices_in_nested_pool, [0], 1)) == [[comm.rank]]
    assert driver.context_indices == {comm.rank}


def test_gpu_of_a_caller_with_a_context_is_restored(comm, monkeypatch):
    driver = install_gpus(monkeypatch, range(comm.size + 1))
    driver.select_gpu(comm.size)
    with open_context(Options(device="cuda"), comm):
        assert driver.get_current_index() == comm.rank
    assert driver.get_current_index() == comm.size
    assert driver.context_indices == {comm.rank, comm.size}


def test_ranks_that_see_different_subsets_select_different_gpus(comm, monkeypatch):
    """With --gpu-bind=closest, alternate ranks see the GPUs of one socket."""
    install_gpus(monkeypatch, range(comm.rank % 2, 2 * comm.size, 2)[: (comm.size + 1) // 2])
    with open_context(Options(device="cuda"), comm) as context:
        assert len(set(comm.allgather(context.device.uuid))) == comm.size


def test_mig_slices_share_memory_only_if_their_uuids_are_equal(comm, monkeypatch, caplog):
    def require_most_of_a_slice():
        with open_context(Options(device="cuda"), comm) as context:
            return require_memory({"tables": 600}, "", context.device, context.communicator)

    install_gpus(monkeypatch, [comm.rank], b"A100 MIG 1g.5gb")
    assert require_most_of_a_slice() == 400
    # The driver enumerates only the first slice in the list.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")
    install_gpus(monkeypatch, [0], b"A100 MIG 1g.5gb")
    with pytest.raises(InputError, match=f"its {comm.size} ranks need"):
        require_most_of_a_slice()
    assert ("For MIG slices, pass --gpus-per-task=1" in caplog.text) == (comm.rank == 0)


@pytest.mark.parametrize("is_isolated", [False, True])
def test_gpu_transports_are_skipped_if_ranks_cannot_open_each_others_gpus(
    comm, monkeypatch, caplog, is_isolated
):
    attempted_names = []

    def reject_transport(name, *_):
        attempted_names.append(name)
        return "not installed"

    install_gpus(monkeypatch, [comm.rank])
    monkeypatch.setattr(selection, "_find_unavailable_reason", reject_transport)
    monkeypatch.setattr(selection, "list_gpu_files", lambda: range(comm.size))
    monkeypatch.setattr(os, "access", lambda index, _: index == comm.rank or not is_isolated)
    with open_context(TransportOptions(device="cuda"), comm):
        assert attempted_names == ([] if is_isolated else ["nccl", "cuda-mpi"])
    assert ("--gpu-bind=none" in caplog.text) == (is_isolated and comm.rank == 0)
