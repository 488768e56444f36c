"""Device collectives on every transport that the launch supports.

On the CPU, the CUDA-aware MPI transport is tested with host arrays.
"""

import os
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI
from support import datasets

from hpcembed import InputError, Line, Word2Vec
from hpcembed.embedding.stores.delta_records import (
    STATISTIC_COUNT,
    add_records,
    convert_to_bfloat16,
    make_record_dtype,
    sum_records,
)
from hpcembed.runtime import timings
from hpcembed.runtime.context import open_context
from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.devices.cpu import CpuDevice
from hpcembed.runtime.distributed import collectives, mpi, selection
from hpcembed.runtime.distributed.mpi import counts_to_slices, query_cuda_support
from hpcembed.runtime.distributed.selection import select_transport
from hpcembed.runtime.distributed.transports import CudaMpiTransport, HostTransport
from hpcembed.runtime.options import TransportOptions
from hpcembed.runtime.training.callbacks import TrainingState
from hpcembed.runtime.training.loop import run_rounds
from hpcembed.runtime.training.progress import ProgressSpec


def get_expected_transport(device):
    if device == "cuda" and "HPCEMBED_TEST_NCCL" in os.environ:
        return "nccl"
    return "cuda-mpi" if device == "cuda" and query_cuda_support() else "host"


@pytest.fixture(params=["host", "auto"])
def context(request, comm, device):
    """An execution context on all ranks, with the host transport or a device transport."""
    with open_context(TransportOptions(device=device, transport=request.param), comm) as context:
        if device == "cpu" and request.param == "auto":
            context.collectives.transport = CudaMpiTransport(context.communicator, context.device)
        yield context


@pytest.fixture(params=[False, True], ids=["unchunked", "chunked"])
def message_chunking(request, monkeypatch):
    """Run with the default message size limits, and with limits that split small arrays."""
    if request.param:
        monkeypatch.setattr(mpi, "_MAX_MESSAGE_BYTES", 100)
        monkeypatch.setattr(collectives, "_MAX_PACKED_ELEMENTS", 50)


@pytest.mark.usefixtures("message_chunking")
def test_allreduce_allgatherv_and_alltoallv(context):
    rank, rank_count = context.communicator.rank, context.communicator.size
    to_device = context.device.to_device
    values = np.arange(70).reshape(35, 2)

    for dtype in (np.int32, np.uint32, np.int64, np.float32, np.float64):
        sums = to_device(values.astype(dtype) * (rank + 1))
        context.collectives.allreduce_sum(sums)
        assert np.array_equal(to_host(sums), values * sum(range(rank_count + 1)))

    gathered = context.collectives.allgatherv(to_device(values[: 8 * rank]))
    expected = np.concatenate([values[: 8 * source] for source in range(rank_count)])
    assert to_host(gathered).tolist() == expected.tolist()

    send_slices = counts_to_slices(list(range(rank_count)))
    receive_counts = [rank] * rank_count
    received = context.collectives.alltoallv(to_device(values + rank), send_slices, receive_counts)
    expected = np.concatenate([values[send_slices[rank]] + source for source in range(rank_count)])
    assert np.array_equal(to_host(received), expected)


@pytest.mark.usefixtures("message_chunking")
def test_custom_reduction_receives_host_arrays(context):
    def reduce_max(incoming, accumulated):
        np.maximum(incoming["value"], accumulated["value"], out=accumulated["value"])

    records = context.device.to_device(np.arange(140) * (context.communicator.rank + 1))
    context.collectives.allreduce_records(records, np.dtype([("value", "i8", (2,))]), reduce_max)
    assert np.array_equal(to_host(records), np.arange(140) * context.communicator.size)


@pytest.mark.usefixtures("message_chunking")
@pytest.mark.parametrize(
    ("magnitude_bits", "bytes_per_value"),
    [(7, 1), (8, 2), (23, 3), (31, 4), (32, 5), (47, 6), (48, 8)],
)
def test_reduce_scatter_columns_is_exact_with_narrowest_encoding(
    context, magnitude_bits, bytes_per_value
):
    communicator = context.communicator
    limit = 2**magnitude_bits
    values = np.random.default_rng(0).integers(-limit, limit, (communicator.size, 7, 10, 2))
    values[-1, :, 0] = -limit, limit - 1
    column_bounds = [0, *range(communicator.size - 1), 10]  # rank 0 gets no columns
    local_columns = slice(column_bounds[communicator.rank], column_bounds[communicator.rank + 1])
    sums = context.device.to_device(values[communicator.rank].copy())
    context.collectives.reduce_scatter_columns(sums, column_bounds)
    assert np.array_equal(to_host(sums)[:, local_columns], values.sum(axis=0)[:, local_columns])
    assert communicator.bytes_sent == sums.size * bytes_per_value


@pytest.mark.usefixtures("message_chunking")
@pytest.mark.parametrize("row_count", [1, 50])
def test_delta_record_sums_match_reference_on_every_transport(context, row_count):
    communicator = context.communicator
    rng = np.random.default_rng(0)
    shape = (communicator.size, row_count)
    statistics = rng.integers(9, size=(*shape, STATISTIC_COUNT)).astype(np.float32)
    exact_deltas = rng.integers(-30, 30, (*shape, 16)) / 8  # bfloat16 represents these exactly
    deltas = np.dstack([exact_deltas, rng.normal(size=exact_deltas.shape)]).astype(np.float32)
    packed_deltas = convert_to_bfloat16(deltas[communicator.rank]).view(np.float32)
    records = np.hstack([statistics[communicator.rank], packed_deltas])
    local_rows = counts_to_slices(communicator.get_even_counts(row_count))[communicator.rank]
    for transport in (HostTransport(communicator, context.device), context.collectives.transport):
        addends = transport.reduce_scatter_records(
            context.device.to_device(records), make_record_dtype(32), add_records
        )
        *statistic_sums, delta_sums = map(to_host, sum_records(addends))
        assert np.array_equal(np.hstack(statistic_sums), statistics.sum(axis=0)[local_rows])
        assert np.array_equal(delta_sums[:, :16], exact_deltas.sum(axis=0)[local_rows])
        np.testing.assert_allclose(delta_sums, deltas.sum(axis=0)[local_rows], atol=0.05)


@pytest.mark.skipif("HPCEMBED_TEST_LARGE" not in os.environ, reason="needs 20 GB per rank")
def test_message_length_exceeds_int32_range(context):
    communicator = context.communicator
    length = 2**31 + 5
    values = context.device.arrays.ones(length, np.int32)
    values[-1] = communicator.rank
    context.collectives.allreduce_sum(values)
    assert values[:-1].min() == values[:-1].max() == communicator.size
    assert values[-1] == sum(range(communicator.size))
    local_bytes = values.view(np.uint8)[: length if communicator.is_root else 0]
    local_bytes[-1:] = 77
    gathered = context.collectives.allgatherv(local_bytes)
    assert (len(gathered), gathered[-1], gathered[2**31]) == (length, 77, communicator.size)


def test_training_uses_preferred_transport(comm, shared_directory, device):
    shard = slice(comm.rank, None, comm.size)
    options = {"dim": 32, "epochs": 1, "rounds_per_epoch": 8, "device": device}
    sentences = datasets.make_topic_sentences(8000)[shard]
    word_vectors = Word2Vec(sample=0, **options).fit(sentences, comm)
    edges = datasets.make_community_edges()[shard]
    output_path = shared_directory / "nodes.h5"
    node_vectors = Line(shard_tables=True, **options).fit(edges, comm, output_path)
    for vectors in (word_vectors, node_vectors):
        assert datasets.compute_topic_purity(vectors) > 0.9
        assert len(set(comm.allgather(vectors.vectors.tobytes()))) == 1

    features, target = datasets.make_table("binary")
    local_rows = np.array_split(np.arange(len(target)), comm.size)[comm.rank]
    model = datasets.make_tree_estimator("binary", rounds=2, device=device)
    distributed = model.fit(features[local_rows], target[local_rows], comm=comm).forest_
    datasets.assert_models_bitwise_equal(distributed, model.fit(features, target).forest_)
    if len(set(comm.allgather(MPI.Get_processor_name()))) == 1:
        assert word_vectors.params["transport"] in (get_expected_transport(device), "nccl")


@pytest.mark.parametrize("transport", ["nccl", "cuda-mpi"])
def test_gpu_transport_is_rejected_on_cpu(comm, transport):
    with pytest.raises(InputError, match=f"transport {transport} cannot be used: it is for GPUs"):
        Word2Vec(device="cpu", transport=transport).fit([["a", "b"]], comm)


def test_transport_that_fails_self_test_is_not_selected(communicator, monkeypatch, caplog):
    class FaultyTransport(CudaMpiTransport):
        """Returns one wrong element of a large sum, on rank 1 only."""

        def allreduce_sum(self, array):
            super().allreduce_sum(array)
            array[-1] += communicator.rank == 1 and len(array) > 1000

    def get_unavailable_reason(name, *_):
        return "not installed" if name == "nccl" else None

    device = CpuDevice(1)
    device.bus_id = "fake GPU"
    monkeypatch.setattr(selection, "_find_unavailable_reason", get_unavailable_reason)
    assert select_transport("auto", device, communicator).name == "cuda-mpi"

    monkeypatch.setattr(selection, "CudaMpiTransport", FaultyTransport)
    assert select_transport("auto", device, communicator).name == "host"
    assert ("cuda-mpi is not used: its results differ" in caplog.text) == communicator.is_root
    with pytest.raises(InputError, match="cuda-mpi cannot be used: its results differ"):
        select_transport("cuda-mpi", device, communicator)

    def raise_network_error(*_):
        raise RuntimeError("no route")

    monkeypatch.setattr(FaultyTransport, "allreduce_sum", raise_network_error)
    assert select_transport("auto", device, communicator).name == "host"
    assert ("cuda-mpi failed (no route)" in caplog.text) == communicator.is_root


def test_communication_bound_run_warns_once(comm, communicator, caplog, monkeypatch):
    clock = count()  # advances by one second each time it is read
    monkeypatch.setattr(timings, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    for exchange_seconds, warning_count in ((0, 0), (10, 1)):
        with open_context(TransportOptions(device="cpu"), comm) as context:

            def run_round(_, exchange_seconds=exchange_seconds):
                next(clock)
                with context.timings.measure_phase("exchange"):
                    for _ in range(exchange_seconds):
                        next(clock)
                return 0, 0

            run_rounds(context, ProgressSpec("round", 9, 1, "trees", 1), run_round, TrainingState())
        assert caplog.text.count("fewer ranks would") == warning_count * communicator.is_root
