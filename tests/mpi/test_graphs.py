"""Sinks, skewed weights, held-out edges and bipartite graphs on several ranks."""

from functools import partial

import numpy as np
import pandas
import pytest
from support import datasets

import hpcembed
from hpcembed import BoostedTreesRegressor, InputError, Line, Node2Vec

ESTIMATORS = {
    "replicated": partial(Line, order=2, samples=300_000),
    "sharded": partial(Line, order=2, samples=300_000, shard_tables=True),
    "node2vec": partial(Node2Vec, walks=3),
}
parametrize_estimators = pytest.mark.parametrize(
    "make_estimator", ESTIMATORS.values(), ids=ESTIMATORS
)
BIPARTITE_EDGES = datasets.make_bipartite_edges(degree=20)


def get_shard(rows, comm):
    """Return this rank's rows. The first of several ranks gets none."""
    return rows[comm.rank - 1 :: comm.size - 1] if comm.rank else rows[:0]


@parametrize_estimators
def test_sinks_and_light_nodes_are_trained(comm, shared_directory, device, make_estimator):
    edges, sinks = datasets.make_sink_edges()
    edges += [(f"4_{source}", f"4_{target}") for source, target in np.ndindex(12, 12)]
    weighted_edges = [(*edge, 1e-9 if min(edge) < "2" else 1) for edge in edges]
    estimator = make_estimator(dim=16, directed=True, device=device)
    vectors = estimator.fit(get_shard(weighted_edges, comm), comm, shared_directory / "nodes.h5")
    assert vectors.params.get("shard_tables", False) == ("shard_tables" in make_estimator.keywords)
    assert datasets.compute_community_accuracy(vectors, sinks) > 0.85
    assert datasets.compute_community_accuracy(vectors, set(vectors) - sinks) > 0.85


def test_held_out_edges_and_non_edges_do_not_depend_on_ranks(comm, device):
    edges = datasets.make_community_edges(degree=2)
    estimator = Line(dim=2, samples=1000, hold_out=0.4, device=device)
    expected, actual = estimator.fit(edges), estimator.fit(get_shard(edges, comm), comm)
    assert np.array_equal(actual.held_out, expected.held_out)
    assert np.array_equal(actual.non_edges, expected.non_edges)


@parametrize_estimators
def test_bipartite_graph_trains_and_continues(comm, shared_directory, device, make_estimator):
    path = shared_directory / "nodes.h5"
    options = {"dim": 16, "hold_out": 0.1, "directed": True, "device": device}
    local_edges = get_shard(BIPARTITE_EDGES, comm)
    initial = make_estimator(bipartite=True, **options).fit(local_edges, comm, path)
    assert hpcembed.evaluate(path)["links"]["auc"] > 0.85
    continued = make_estimator(init=path, epochs=1, **options).fit(
        local_edges, comm, shared_directory / "continued.h5"
    )
    assert set(continued) == set(initial) and len(initial) == 160
    with pytest.raises(InputError, match="has the vectors of a bipartite graph"):
        make_estimator(init=path, bipartite=False, **options).fit(local_edges, comm)


def test_side_of_embedded_column_follows_from_the_rows_of_all_ranks(comm):
    keys = [f"source:{user}" for user in range(90)] + [f"target:{item}" for item in range(30)]
    vectors = datasets.make_random_vectors(dim=2, keys=keys)
    frame, target = pandas.DataFrame({"buyer": range(90)}), vectors.vectors[:90, 0]
    estimator = partial(BoostedTreesRegressor, rounds=3, embed={"buyer": vectors}, device="cpu")
    rows = np.array_split(np.arange(90), comm.size)[comm.rank]  # the first IDs are ambiguous
    model = estimator().fit(frame.iloc[rows], target[rows], comm=comm)
    assert np.array_equal(model.predict(frame), estimator().fit(frame, target).predict(frame))
    with pytest.raises(InputError, match="may refer to either side"):
        estimator().fit(frame.iloc[rows] % 30, target[rows], comm=comm)
