"""Tests of reading Matrix Market files."""

import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support.text_files import read_edge_list, read_edge_tuples

from hpcembed import InputError, Line

BANNER = "%%MatrixMarket matrix coordinate real general\n"
BODY = "4 4 2\n1 2 0.5\n2 3 2\n"


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "hermitian"])
@pytest.mark.parametrize(
    ("convert", "field"),
    [
        *((scipy.sparse.coo_array, field) for field in ("real", "integer", "pattern")),
        *((np.asarray, field) for field in ("real", "integer")),
    ],
)
def test_edges_are_the_entries_that_scipy_reads(tmp_path, convert, field, symmetry, directed):
    values = np.random.default_rng(0).integers(3, size=(6, 6))
    values = values if symmetry == "general" else values * values.T
    scipy.io.mmwrite(tmp_path / "a.mtx", convert(values), field=field, symmetry=symmetry)
    matrix = scipy.sparse.coo_array(scipy.io.mmread(tmp_path / "a.mtx", spmatrix=False))
    if symmetry != "general" and not directed:
        matrix = scipy.sparse.tril(matrix)
    names = (map(str, indices + 1) for indices in matrix.coords)
    expected = zip(*names, matrix.data, strict=True)
    assert sorted(read_edge_tuples(tmp_path, directed)) == sorted(expected)


@pytest.mark.parametrize(
    "text",
    [
        BANNER + "%made by me\n%-----\n\n%\n" + BODY,
        BANNER[1:] + BODY,
        BANNER.upper() + BODY,
        "\ufeff" + (BANNER + BODY).replace("\n", "\r\n"),
        BANNER + BODY + "% end",
        BANNER + BODY.rstrip() + " ",
        BANNER + BODY.replace(".", ","),
        BANNER.replace("real", "integer") + BODY,
        BANNER.replace("real", "unsigned-integer") + BODY,
        (BANNER + "%comment\n" + BODY).replace("\n", "\r"),
    ],
)
def test_variants_yield_same_edges(read_edge_text, text):
    assert read_edge_text(text) == [("1", "2", 0.5), ("2", "3", 2)]


def test_compressed_file_includes_isolated_nodes(tmp_path):
    (tmp_path / "a.mtx.gz").write_bytes(gzip.compress(f"{BANNER}% é\n{BODY}".encode("latin-1")))
    assert read_edge_list(tmp_path).nodes.to_pylist() == ["1", "2", "3", "4"]


def test_rectangular_matrix_is_bipartite(read_edge_text):
    assert read_edge_text(BANNER + "2 3 1\n1 1 5\n") == [("source:1", "target:1", 5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real skew-symmetric\n2 2 1\n2 1 3\n", r"entry \(1, 2\) has weight -3"),
        ("complex hermitian\n2 2 1\n2 1 3 1\n", r"entry \(2, 1\) has the complex weight"),
    ],
)
def test_invalid_weights_can_be_ignored(read_edge_text, text, message):
    text = "%%MatrixMarket matrix coordinate " + text
    with pytest.raises(InputError, match=message):
        read_edge_text(text)
    assert read_edge_text(text, directed=False, weighted=False) == [("2", "1", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANNER + "4 4 2\n1 2 1\n", "Truncated"),
        (BANNER + "4 4 999999999999\n1 2 1\n", "Truncated"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "Truncated"),
        (BANNER + "4 4 1\n1 2 1\n2 3 1\n", "Line 4: Too many lines"),
        ("%%MatrixMarket matrix array real general\n0 0\n", "Invalid shape"),
        ("%%MatrixMarket matrix array real symmetric\n2 1\n1\n2\n3\n", "Invalid shape"),
        (BANNER + "4 4 1\n1 5 1\n", "Line 3: Column index out of bounds"),
        (BANNER + "4 4 1\n1 2 1\0\n", "line 3: zero byte"),
        (BANNER + "9999999999 9999999999 1\n1 2 1\n", "at most 2,147,483,647"),
    ],
)
def test_damaged_file_raises_error(read_edge_text, text, message):
    with pytest.raises(InputError, match=message):
        read_edge_text(text)


@pytest.mark.parametrize("name", ["a.txt", "c.txt"])
def test_matrix_and_edge_list_cannot_be_mixed(tmp_path, name):
    (tmp_path / "b.mtx").write_text(BANNER + BODY)
    (tmp_path / name).write_text("1 2\n")
    with pytest.raises(InputError, match="Matrix Market file, unlike"):
        read_edge_tuples(tmp_path)


@pytest.mark.parametrize(
    ("shape", "expected_keys"),
    [
        ("2147483647 2147483647", {"1", "2", "16777217"}),
        ("16777217 12", {"source:1", "source:16777217", "target:1", "target:2"}),
    ],
)
def test_huge_shape_with_few_entries_has_only_nodes_that_occur(tmp_path, shape, expected_keys):
    path = tmp_path / "sparse-ids.mtx"
    path.write_text(
        f"%%MatrixMarket matrix coordinate pattern general\n{shape} 2\n1 2\n16777217 1\n"
    )
    assert set(Line(dim=4, samples=1000, device="cpu").fit(path).keys) == expected_keys
