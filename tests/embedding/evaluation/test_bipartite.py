"""Evaluation of the vectors of a bipartite graph."""

from functools import partial

import numpy as np
import pytest
from support.datasets import make_bipartite_edges, write_sentences

from hpcembed import InputError, Line, Node2Vec, evaluate

EDGES = np.unique(make_bipartite_edges(degree=30), axis=0)
IS_TEST_EDGE = np.arange(len(EDGES)) % 10 == 0


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    path = tmp_path_factory.mktemp("bipartite") / "train"
    write_sentences(path, [("user", "item"), *EDGES[~IS_TEST_EDGE].astype(str)])
    return Line(dim=16, samples=200_000, bipartite=True, device="cpu").fit(path)


@pytest.mark.parametrize(
    "make_estimator",
    [
        partial(Line, order=1, samples=200_000),
        partial(Line, order=2, samples=200_000),
        partial(Line, order=2, samples=200_000, hops=1),
        partial(Node2Vec, walks=2),
        partial(Node2Vec, walks=2, window=1),
    ],
    ids=["first order", "second order", "one hop", "node2vec", "window of 1"],
)
def test_held_out_edges_are_ranked_above_pairs_of_source_and_target(device, make_estimator):
    options = {"dim": 16, "bipartite": True, "hold_out": 0.1, "device": device}
    trained = make_estimator(**options).fit(EDGES)
    for pairs in (trained.held_out, trained.non_edges):
        sides = {(source[:7], target[:7]) for source, target in trained.keys[pairs]}
        assert sides == {("source:", "target:")}
    assert evaluate(trained)["links"]["auc"] > 0.9


@pytest.mark.parametrize("prefixes", [("", ""), ("source:", "target:")])
def test_links_and_graph_have_plain_ids_or_keys(tmp_path, vectors, prefixes):
    rows = np.strings.add(prefixes, EDGES.astype(str))
    links = write_sentences(tmp_path / "links", rows[IS_TEST_EDGE])
    graph = write_sentences(tmp_path / "graph", rows)
    scores = evaluate(vectors, links=links, graph=graph)["links"]
    assert (scores["scored"], scores["skipped"]) == (IS_TEST_EDGE.sum(), 0)
    assert scores["auc"] > 0.94  # pairs within a side would lower it to below 0.9


def test_links_with_swapped_columns_are_rejected(tmp_path, vectors):
    links = write_sentences(tmp_path / "links", [("item", "user"), *EDGES[:, ::-1].astype(str)])
    with pytest.raises(InputError, match="pass --columns user,item"):
        evaluate(vectors, links=links)
    assert evaluate(vectors, links=links, columns="user,item")["links"]["auc"] > 0.9


@pytest.mark.parametrize(
    ("header", "prefix", "label_side"),
    [([], "target:", "auto"), ([("Item", "label")], "", "auto"), ([], "", "target")],
    ids=["keys", "column name", "label_side"],
)
def test_labels_are_matched_to_their_side(tmp_path, vectors, header, prefix, label_side):
    rows = [(f"{prefix}{item}", f"c{item // 20}") for item in range(80)]
    labels = write_sentences(tmp_path / "labels", header + rows)
    scores = evaluate(vectors, labels=labels, label_side=label_side)["labels"]
    assert scores["scored"] == 80
    assert scores["micro_f1"] > 0.95


def test_labels_of_ids_that_both_sides_have_are_ambiguous(tmp_path, vectors):
    labels = write_sentences(
        tmp_path / "labels", [(str(node), str(node % 4)) for node in range(80)]
    )
    with pytest.raises(InputError, match=r"80 are sources and 80 are targets .* --label-side"):
        evaluate(vectors, labels=labels)


def test_labels_of_ids_that_one_side_has_need_no_option(tmp_path):
    trained = Line(dim=16, samples=200_000, bipartite=True, device="cpu").fit(
        np.add(EDGES, (0, 70))
    )
    rows = [(str(70 + item), f"c{item // 20}") for item in range(80)]
    scores = evaluate(trained, labels=write_sentences(tmp_path / "labels", rows))["labels"]
    assert scores["scored"] == 80
    assert scores["micro_f1"] > 0.95
