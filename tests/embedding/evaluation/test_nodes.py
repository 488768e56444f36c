"""Node classification and link prediction."""

import pytest
from support.datasets import make_random_vectors, write_sentences

from hpcembed import evaluate
from hpcembed.readers.delimited.lists import read_labels


def test_classification_trains_on_half_and_tests_on_remainder(tmp_path):
    vectors = make_random_vectors(600, 4)
    # Each node has two labels that its direction determines. One more label has a single node.
    lines = [
        [key, f"x{vector[0] > 0}", f"y{vector[1] > 0}"]
        for key, vector in zip(vectors, vectors.vectors, strict=True)
    ]
    path = write_sentences(tmp_path / "labels", [*lines, ["w0", "rare"], ["absent", "rare"]])
    scores = evaluate(vectors, labels=path)["labels"]
    assert scores["micro_f1"] > 0.96
    assert scores["macro_f1"] == pytest.approx(0.8 * scores["micro_f1"], abs=0.01)
    assert (scores["scored"], scores["skipped"]) == (600, 1)

    # With more dimensions than nodes, the score on the training nodes would be perfect.
    unrelated_vectors = make_random_vectors(600, 1000, seed=1)
    assert evaluate(unrelated_vectors, labels=path, splits=1)["labels"]["micro_f1"] < 0.58

    vectors.vectors *= 1e-4
    assert evaluate(vectors, labels=path)["labels"] == pytest.approx(scores, abs=0.002)
    assert evaluate(vectors, labels=path, normalize=False)["labels"]["micro_f1"] < 0.7


@pytest.mark.parametrize(
    "text",
    [
        "a x\nb y\n",
        "node,label\na,x\nb,y",
        ",id,Class,note\n0,a,x,new\n1,b,y,",
        "label\tid\nx\ta\ny\tb",
    ],
)
def test_header_selects_label_column(tmp_path, text):
    (tmp_path / "labels").write_text(text)
    assert read_labels(tmp_path / "labels") == [("a", "x"), ("b", "y")]


def test_link_prediction_ranks_edges_against_non_edges(tmp_path):
    # In two cliques, half of all pairs are edges, and only `graph` identifies all of them.
    vectors = make_random_vectors(100)
    vectors.vectors[:50, 0] += 30
    vectors.vectors[50:, 1] += 30
    edges = [
        (f"w{source}", f"w{target}")
        for source in range(100)
        for target in range(source // 50 * 50, source)
    ]
    links = write_sentences(tmp_path / "links", [*edges[::10], ("w0", "absent")])
    graph = write_sentences(tmp_path / "graph", edges)
    expected = {"auc": 1, "average_precision": 1, "scored": 245, "skipped": 1}
    assert evaluate(vectors, links=links, graph=graph)["links"] == pytest.approx(expected)
    assert evaluate(vectors, links=links)["links"]["auc"] == pytest.approx(0.77, abs=0.06)
    baseline_scores = evaluate(make_random_vectors(100), links=links)["links"]
    assert baseline_scores["auc"] == pytest.approx(0.5, abs=0.08)
