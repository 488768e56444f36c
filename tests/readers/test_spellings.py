"""Tests of keys that are spelled in NFC and in NFD."""

import numpy as np
import pyarrow as pa
import pytest
from support.text_files import read_edge_list, read_edge_tuples

from hpcembed import BoostedTreesRegressor, Line, Vectors, evaluate, load
from hpcembed.storage.results import read_result

NFC, NFD = "Zo\u00eb", "Zoe\u0308"


@pytest.mark.parametrize("is_file", [True, False])
def test_node_with_two_spellings_is_one_node(tmp_path, is_file):
    edges = [(NFD, "a"), ("b", NFC)]
    (tmp_path / "edges").write_text(f"{NFD} a\nb {NFC}\n", "utf-8")
    data = tmp_path if is_file else edges
    assert read_edge_tuples(data) == [(NFC, "a", 1), ("b", NFC, 1)]
    assert len(read_edge_list(data).nodes) == 3


def test_node_with_one_spelling_keeps_it():
    assert read_edge_tuples([(NFD, "a")]) == [(NFD, "a", 1)]


def make_vectors(keys):
    values = np.arange(2 * len(keys), dtype=np.float32).reshape(-1, 2)
    return Vectors(np.array(keys, object), values, np.ones(len(keys), np.int64))


@pytest.mark.parametrize(("key", "query"), [(NFC, NFD), (NFD, NFC)])
def test_other_spelling_finds_vector(key, query):
    vectors = make_vectors(["a", key])
    assert query in vectors
    assert vectors[query].tolist() == [2, 3]


def test_stored_spellings_keep_separate_vectors(tmp_path):
    make_vectors([NFD, NFC]).save(tmp_path / "vectors.h5")
    assert Vectors.load(tmp_path / "vectors.h5")[[NFD, NFC]].tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize(("key", "value"), [(NFC, NFD), (NFD, NFC)])
def test_embedded_column_matches_other_spelling(tmp_path, key, value):
    embed = {"node": Line(dim=4, samples=1000, device="cpu").fit([("a", key)])}
    model = BoostedTreesRegressor(rounds=100, embed=embed, device="cpu")
    model.fit(pa.table({"node": ["a", value] * 10}), [0, 1] * 10).save(tmp_path / "model.h5")
    assert read_result(tmp_path / "model.h5").format_version == 2
    predictions = load(tmp_path / "model.h5").predict(pa.table({"node": ["a", NFC, NFD]}))
    np.testing.assert_allclose(predictions, [0, 1, 1], atol=0.01)


@pytest.mark.parametrize(("key", "name"), [(NFC, NFD), (NFD, NFC)])
def test_init_continues_node_with_other_spelling(tmp_path, key, name):
    options = {"dim": 4, "samples": 1000, "device": "cpu"}
    Line(**options).fit([("a", key)]).save(tmp_path / "init.h5")
    vectors = Line(init=tmp_path / "init.h5", **options).fit([("b", name)])
    assert sorted(vectors) == [key, "a", "b"]


@pytest.mark.parametrize(("key", "name"), [(NFC, NFD), (NFD, NFC)])
def test_evaluation_matches_other_spelling(tmp_path, key, name):
    (tmp_path / "labels").write_text(f"{name} x\n{key} x\na x\nb y\nc y\n", "utf-8")
    (tmp_path / "links").write_text(f"{name} a\nb c\n", "utf-8")
    vectors = make_vectors([key, "a", "b", "c"])
    scores = evaluate(vectors, labels=tmp_path / "labels", links=tmp_path / "links")
    assert (scores["labels"]["scored"], scores["labels"]["skipped"]) == (4, 0)
    assert (scores["links"]["scored"], scores["links"]["skipped"]) == (2, 0)
