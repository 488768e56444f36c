"""The non-edges that a result stores for link prediction."""

import pytest
from support.datasets import write_sentences
from support.example_sources import prepare_training

import hpcembed
from hpcembed import Line

# Half of all pairs are edges.
TWO_CLIQUES = [
    (str(source), str(target))
    for source in range(60)
    for target in range(source // 30 * 30, source)
]


def test_held_out_edges_are_not_ranked_against_training_edges(tmp_path, device):
    Line(dim=8, hold_out=0.1, samples=100_000, device=device).fit(
        TWO_CLIQUES, output=tmp_path / "nodes.h5"
    )
    scores = hpcembed.evaluate(tmp_path / "nodes.h5")["links"]
    assert scores == pytest.approx({"auc": 1, "average_precision": 1, "scored": 87, "skipped": 0})


def test_links_are_not_ranked_against_training_edges_or_themselves(tmp_path, device):
    training_edges = [edge for index, edge in enumerate(TWO_CLIQUES) if index % 5]
    vectors = Line(dim=8, samples=100_000, device=device).fit(training_edges)
    links = write_sentences(tmp_path / "links", TWO_CLIQUES[::5])
    assert hpcembed.evaluate(vectors, links=links)["links"]["auc"] == pytest.approx(1)


def test_sparse_graph_stores_no_non_edges(context):
    path_edges = [(node, node + 1) for node in range(3000)]
    assert prepare_training(Line(dim=2), path_edges, context).non_edges is None
