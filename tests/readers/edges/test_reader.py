"""Tests of reading in-memory edges."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from support.text_files import read_edge_tuples

from hpcembed import InputError

COLUMNS = {"weight": [0.5, 2], "src": [1, 20], "dst": [20, 3]}


@pytest.mark.parametrize(
    "data",
    [
        [(1, 20, 0.5), ("20", 3, 2)],
        np.array([[1, 20, 0.5], [20, 3, 2]]),
        np.array([["1", "20", "0.5"], ["20", "3", "2"]]),
        [(1, 20, {"weight": 0.5}), (20, 3, {"weight": 2})],
        {(1, 20): 0.5, (20, 3): 2},
        pd.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        scipy.sparse.csr_array(([0.5, 2, 0], ([1, 20, 4], [20, 3, 4])), shape=(21, 21)),
    ],
    ids=lambda data: type(data).__name__,
)
def test_in_memory_types_yield_same_edges(data):
    assert read_edge_tuples(data) == [("1", "20", 0.5), ("20", "3", 2)]


def test_device_array_is_accepted(context):
    assert read_edge_tuples(context.device.to_device(np.array([[1, 2]]))) == [("1", "2", 1)]


def test_symmetric_matrix_yields_each_undirected_edge_once():
    matrix = scipy.sparse.csr_matrix([[4, 2], [2, 0]])
    assert read_edge_tuples(matrix, directed=False) == [("0", "0", 4), ("0", "1", 2)]
    assert len(read_edge_tuples(matrix, directed=True)) == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([(1, 2, 1), (2, 3, np.nan)], "edge 1 has weight nan"),
        (scipy.sparse.csr_array([[0, -1], [0, 0]]), r"entry \(0, 1\) has weight -1"),
        (scipy.sparse.coo_array([0, 1, 1]), "must have 2 dimensions"),
        (scipy.sparse.csr_array([[0, 1j], [0, 0]]), "complex weight"),
        (np.array([[1.5, 2]]), "strings or integers"),
        ([("a", "b"), ("c", None)], "edge 1 has a missing node"),
        ([(1, 2), (1, 2, 3)], "either all .* or all"),
        (np.ones((5, 5)), "SciPy sparse matrix"),
        (np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]]), "dense adjacency matrix"),
        (pd.DataFrame(1 - np.eye(3)), "dense adjacency matrix"),
        (np.arange(10).reshape(2, 5), "transpose an edge index"),
        ({(0, 0): [(0, 1)], (0, 1): [(0, 0)]}, "dict of neighbours"),
        ({"a": ["b", "c"]}, "dict of neighbours"),
        ([("a", "b"), ("", "c")], "edge 1 has a missing node"),
        ([("a", 1), (2, 3), (pd.NA, 4)], "edge 2 has a missing node"),
        (7, "edges must be"),
    ],
)
def test_invalid_in_memory_edges_raise_descriptive_error(data, message):
    with pytest.raises(InputError, match=message):
        read_edge_tuples(data)


def test_polars_frame_is_read_and_lazy_frame_is_rejected():
    polars = pytest.importorskip("polars")
    assert read_edge_tuples(polars.DataFrame(COLUMNS)) == [("1", "20", 0.5), ("20", "3", 2)]
    with pytest.raises(InputError, match="call collect"):
        read_edge_tuples(polars.LazyFrame(COLUMNS))


@pytest.mark.parametrize("convert", [pa.table, pa.RecordBatch.from_pandas])
def test_pandas_index_in_arrow_table_is_not_a_weight(convert):
    frame = pd.DataFrame({"a": list("wxyz"), "b": list("xyzw")}).iloc[[0, 1, 3]]
    assert read_edge_tuples(convert(frame)) == [("w", "x", 1), ("x", "y", 1), ("z", "w", 1)]
