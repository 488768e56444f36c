"""Resuming from a checkpoint with a different rank count."""

from functools import partial

import numpy as np
import pytest
from support import datasets
from support.interrupts import count_occurrences, interrupt_after_rounds, record_rounds

from hpcembed import Line, Node2Vec, Word2Vec


def fit_with_restarts(fit, comm, first_round_count, second_round_count):
    """Collective. Call `fit` on all ranks, resume it without the last rank, and finish on all.

    The first two runs stop after the given numbers of rounds, on a signal to only one rank.
    """
    is_last_rank = comm.rank == comm.size - 1
    with interrupt_after_rounds(first_round_count, send_signal=is_last_rank):
        fit(comm)
    sub_comm = comm.Split(is_last_rank)
    if not is_last_rank:
        with interrupt_after_rounds(second_round_count, send_signal=comm.rank == 0):
            fit(sub_comm)
    sub_comm.Free()
    return fit(comm)


@pytest.mark.parametrize("options", [{}, {"method": "exact"}], ids=["data", "exact"])
@pytest.mark.parametrize("objective", ["multiclass", "ranking"])
def test_trees_resume_with_different_rank_count(
    comm, communicator, shared_directory, device, objective, options
):
    frame, target = datasets.make_mixed_table(objective)
    labels = np.array(["a", "bb", "ccc", "dddd"])[target] if objective == "multiclass" else target
    frame = frame.assign(y=labels, query=np.arange(len(frame)) % 97).sort_values("y")
    table_path = shared_directory / "table.csv"
    communicator.bcast_from_root(lambda: frame.to_csv(table_path, index=False))
    model = datasets.make_tree_estimator(
        objective, rounds=5, max_depth=3, valid_fraction=0.2, device=device, **options
    )

    def fit(comm):
        group = "query" if objective == "ranking" else None
        return model.fit(table_path, "y", group=group, comm=comm).forest_

    expected = fit(None)
    model.checkpoint = shared_directory / "checkpoint.h5"
    resumed = fit_with_restarts(fit, comm, 1, 2)
    datasets.assert_models_bitwise_equal(resumed, expected)
    np.testing.assert_equal(resumed.history.metrics, expected.history.metrics)


def test_each_token_is_trained_once_per_epoch_across_restarts(
    comm, communicator, shared_directory, device
):
    def write_corpus():
        """Write short, empty and very long lines, with words below min_count."""
        tokens = np.ravel(datasets.make_topic_sentences())
        line_starts = [*np.random.default_rng(0).integers(9000, size=900), 30_000, 30_000]
        lines = [[*line, f"rare{len(line)}"] for line in np.split(tokens, np.sort(line_starts))]
        datasets.write_sentences(shared_directory / "1.txt", lines)
        (shared_directory / "2.txt").write_text("\r\n0_0 1_1\r\n\r\nrare\r\n2_2")

    communicator.bcast_from_root(write_corpus)
    estimator = Word2Vec(
        dim=16, sample=0, epochs=2, device=device, checkpoint=shared_directory / "checkpoint.h5"
    )
    with record_rounds(device) as rounds:
        vectors = fit_with_restarts(partial(estimator.fit, shared_directory / "*.txt"), comm, 5, 1)
    counts = communicator.allreduce_sum(count_occurrences(rounds, len(vectors)))
    assert counts.tolist() == (2 * vectors.counts).tolist()


@pytest.mark.parametrize(
    "make_estimator", [Line, partial(Node2Vec, walks=2)], ids=["line", "node2vec"]
)
def test_graph_embeddings_resume_with_different_rank_count(
    comm, communicator, shared_directory, device, make_estimator
):
    weighted_edges = [
        (*edge, str(1 + index % 3)) for index, edge in enumerate(datasets.make_community_edges())
    ]
    edges_path = communicator.bcast_from_root(
        lambda: datasets.write_sentences(shared_directory / "edges", weighted_edges)
    )
    estimator = make_estimator(dim=32, hold_out=0.1, device=device)
    with record_rounds(device) as uninterrupted_rounds:
        estimator.fit(edges_path)
    estimator.checkpoint = shared_directory / "checkpoint.h5"
    with record_rounds(device) as rounds:
        vectors = fit_with_restarts(partial(estimator.fit, edges_path), comm, 5, 1)
    local_count = count_occurrences(rounds, len(vectors)).sum()
    expected_count = count_occurrences(uninterrupted_rounds, len(vectors)).sum()
    assert sum(communicator.allgather(local_count)) == pytest.approx(expected_count, rel=1e-4)
    assert datasets.compute_topic_purity(vectors) > 0.9
