"""LINE with sharded tables."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from support import datasets
from support.interrupts import interrupt_after_rounds

import hpcembed
from hpcembed import InputError, Line
from hpcembed.embedding.stores import base, sharded
from hpcembed.embedding.vectors import Vectors
from hpcembed.runtime import checksums
from hpcembed.runtime.context import open_context
from hpcembed.runtime.devices import cpu
from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.options import validate_options
from hpcembed.storage import results
from hpcembed.storage.metadata import RunMetadata

EDGES = [
    (*edge, str(1 + index % 3))
    for index, edge in enumerate(datasets.make_community_edges(community_size=31))
]


def set_transfer_size(monkeypatch, element_count):
    for module in (base, sharded):
        monkeypatch.setattr(module, "MAX_TRANSFER_ELEMENTS", element_count)


@pytest.fixture
def edge_path(communicator, shared_directory):
    return communicator.bcast_from_root(
        lambda: datasets.write_sentences(shared_directory / "edges", EDGES)
    )


@pytest.fixture
def output_path(shared_directory):
    return shared_directory / "nodes.h5"


@pytest.fixture
def small_transfers(monkeypatch):
    set_transfer_size(monkeypatch, 3000)


@pytest.mark.parametrize("order", [1, 2, "both"])
def test_sharded_training_matches_single_rank(
    comm, edge_path, output_path, device, order, small_transfers
):
    estimator = Line(order=order, dim=33, hold_out=0.1, samples=400_000, device=device)
    single_rank = estimator.fit(edge_path)
    estimator.shard_tables = True
    distributed = estimator.fit(edge_path, comm, output_path)
    stored = hpcembed.load(output_path)
    assert distributed.params["shard_tables"] and not single_rank.params["shard_tables"]
    assert datasets.compute_topic_purity(distributed) > 0.9
    assert distributed.history.loss[-1] == pytest.approx(single_rank.history.loss[-1], rel=0.1)
    np.testing.assert_equal(stored.to_result().datasets, distributed.to_result().datasets)
    for name in ("keys", "counts", "held_out"):
        assert np.array_equal(getattr(stored, name), getattr(single_rank, name))


def test_each_sampled_edge_is_trained_once_on_its_rows(comm, communicator, edge_path, device):
    estimator = Line(shard_tables=True, dim=4, hops=2, samples=20_000, epochs=1, device=device)
    partition_count = 2 * comm.size
    trained_edges = Counter()

    def record_batch(model, edges, *_):
        sources, targets = to_host(edges).T
        key_indices = to_host(model.tables)[:, 0].astype(int)
        target_keys = key_indices[model.context_offset + targets]
        trained_edges.update(zip(key_indices[sources], target_keys, strict=True))
        probabilities = datasets.compute_alias_probabilities(to_host(model.alias_table))
        negative_keys = key_indices[model.context_offset + np.flatnonzero(probabilities > 1e-6)]
        negative_partitions = set(negative_keys % partition_count)
        assert len(negative_partitions) == (1 if model.has_context_table else 2)
        assert negative_partitions >= set(target_keys % partition_count)
        assert negative_keys.max() < len(setup.vocabulary.keys)

    with open_context(estimator, comm) as context:
        metadata = RunMetadata.from_options(estimator, context)
        setup = estimator._prepare_training(
            edge_path, context, metadata, validate_options(estimator)
        )
        store = setup.store
        for model in store.models:  # column 0 identifies each row after partitions are exchanged
            model.vectors[:, 0] = context.device.to_device(store.local_key_indices)
            model.context_vectors[:, 0] = context.device.to_device(store.local_key_indices)
        batches = [setup.examples.draw_examples(rng_key, 0, 1) for rng_key in range(3)]
        for round_batches in (batches[:2], batches[2:]):  # forward order, then reverse order
            store.train_round(round_batches, len(round_batches), record_batch)
            row_labels = to_host(store.models[1].context_vectors[:, 0])
            assert np.array_equal(row_labels, store.local_key_indices)
    sampled_edges = communicator.allgatherv(np.concatenate([to_host(batch) for batch in batches]))
    expected_per_model = Counter(map(tuple, sampled_edges))
    total_trained = sum(communicator.allgather(trained_edges), Counter())
    assert total_trained == expected_per_model + expected_per_model


@pytest.mark.parametrize("shard_tables", [False, True])
def test_store_interface_round_trips_vectors(
    comm, edge_path, output_path, device, shard_tables, small_transfers
):
    estimator = Line(shard_tables=shard_tables, order=2, dim=5, device=device)
    with open_context(estimator, comm) as context:
        metadata = RunMetadata.from_options(estimator, context)
        setup = estimator._prepare_training(
            edge_path, context, metadata, validate_options(estimator)
        )
        store, keys = setup.store, setup.vocabulary.keys
        vectors, context_vectors = np.random.default_rng(0).random((2, len(keys), 5), np.float32)
        source_rows = np.arange(len(keys))[::-1]

        def make_vectors(**arrays):
            return Vectors(keys=keys, counts=setup.vocabulary.counts, **arrays)

        store.check_outputs(output_path, [])
        store.load_vectors(vectors, None, source_rows, len(keys))
        store.load_context_vectors(context_vectors, source_rows, len(keys))
        snapshot_path = output_path.with_name("snapshot.h5")
        store.save_vectors(snapshot_path, make_vectors, {})
        gathered = store.gather_vectors(make_vectors, output_path)
    for result in (gathered, hpcembed.load(output_path), hpcembed.load(snapshot_path)):
        assert np.array_equal(result.vectors, vectors[source_rows])
        assert np.array_equal(result.partners, context_vectors[source_rows])


def test_sharded_init_and_save_preserve_vectors(
    comm, shared_directory, edge_path, output_path, device, small_transfers
):
    options = {"dim": 21, "epochs": 1, "samples": 5000, "directed": True, "device": device}
    init_path = shared_directory / "initial.h5"
    initial = Line(**options).fit(edge_path, comm, init_path)
    estimator = Line(init=init_path, learning_rate=1e-30, shard_tables=True, **options)
    continued = estimator.fit(edge_path, comm, output_path)
    for name in ("vectors", "partners", "lengths"):
        np.testing.assert_allclose(getattr(continued, name), getattr(initial, name), 1e-5, 1e-12)


def test_sharded_checkpoint_resumes_on_fewer_ranks_and_with_replicas(
    comm, shared_directory, edge_path, output_path, device
):
    checkpoint_path = shared_directory / "c.h5"
    options = {"dim": 32, "samples": 400_000, "device": device, "checkpoint": checkpoint_path}
    estimator = Line(shard_tables=True, snapshot_every=5, snapshot_path=output_path, **options)
    with interrupt_after_rounds(9, send_signal=comm.rank == 1):
        estimator.fit(edge_path, comm, output_path)
    first_epoch_loss = hpcembed.load(checkpoint_path).history.loss[0]
    smaller_comm = comm.Split(comm.rank == 0)
    if comm.rank:
        with interrupt_after_rounds(2):
            estimator.fit(edge_path, smaller_comm, output_path)
    smaller_comm.Free()
    with interrupt_after_rounds(3):
        Line(**options).fit(edge_path, comm)
    vectors = estimator.fit(edge_path, comm, output_path)
    assert vectors.history.loss[0] == first_epoch_loss
    assert (np.diff(vectors.history.loss) < 0.02).all()
    assert datasets.compute_topic_purity(vectors) > 0.9
    snapshot = hpcembed.load(shared_directory / "nodes.epoch-5.h5")
    assert np.array_equal(snapshot.vectors, vectors.vectors)


def test_oversized_tables_are_sharded_and_never_gathered(
    comm, shared_directory, output_path, monkeypatch
):
    monkeypatch.setattr(results, "MIN_MAPPED_BYTES", 1 << 20)
    monkeypatch.setattr(checksums, "BLOCK_BYTES", 1 << 18)
    set_transfer_size(monkeypatch, 1 << 17)
    node_count = 6000
    table_bytes = node_count * 2 * 1024 * 4
    ring = np.stack([np.arange(node_count), np.arange(1, node_count + 1) % node_count], axis=1)
    local_edges = ring[comm.rank :: comm.size]
    options = {"order": 2, "dim": 1024, "samples": 4000, "epochs": 1, "device": "cpu"}
    estimator = Line(max_memory=table_bytes, checkpoint=shared_directory / "c.h5", **options)
    with pytest.raises(InputError, match="pass an output path to fit"):
        estimator.fit(local_edges, comm)
    # This run loads the kernels, so that they do not count towards the peaks.
    Line(max_memory=table_bytes, **options).fit(local_edges, comm, shared_directory / "warmup.h5")
    tracemalloc.start()
    with interrupt_after_rounds(1):
        estimator.fit(local_edges, comm, output_path)
    peak_bytes = [tracemalloc.get_traced_memory()[1]]
    tracemalloc.stop()
    tracemalloc.start()
    vectors = estimator.fit(local_edges, comm, output_path)
    peak_bytes.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert vectors.params["shard_tables"] and vectors.vectors.shape == (node_count, 1024)
    assert table_bytes / comm.size < min(peak_bytes)
    assert max(peak_bytes) < table_bytes * (1 / comm.size + 0.15)
    with pytest.raises(InputError, match=r"cannot fit in a max_memory .* shard them"):
        Line(max_memory=table_bytes, shard_tables=False, **options).fit(local_edges, comm)


def test_tables_are_sharded_if_the_result_would_not_fit_in_host_memory(
    comm, output_path, device, monkeypatch
):
    node_count, dim = 4000, 1024
    free_bytes = comm.size * 4 * node_count * dim * {"cpu": 3.5, "cuda": 1.5}[device]
    monkeypatch.setattr(cpu, "read_free_host_memory", lambda: int(free_bytes))
    local_edges = np.arange(node_count).reshape(-1, 2)[comm.rank :: comm.size]
    estimator = Line(order=1, dim=dim, samples=4000, epochs=1, device=device)
    assert estimator.fit(local_edges, comm, output_path).params["shard_tables"]


def test_star_graph_is_sharded_and_tiny_graph_is_replicated(comm, output_path, device):
    estimator = Line(shard_tables=True, dim=16, samples=100_000, directed=True, device=device)
    star = [(leaf, "hub") for leaf in range(comm.rank, 3000, comm.size)]
    for local_edges, is_sharded in ((star, True), (star[:2], False)):
        vectors = estimator.fit(local_edges, comm, output_path)
        assert vectors.params["shard_tables"] == is_sharded
        assert np.isfinite(vectors.vectors).all()
        assert vectors.history.loss[-1] < vectors.history.loss[0]
