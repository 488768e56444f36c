"""Tables and edge lists in HDF5, NPY and NPZ files."""

import gzip

import h5py
import numpy as np
import pandas
import pytest
from support import datasets
from support.processes import run_cli

from hpcembed import InputError
from hpcembed.readers.options import TableOptions


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<f2", "u1"])
def test_matrix_columns_are_selected_by_index(read_table_file, tmp_path, dtype):
    matrix = np.arange(120).reshape(40, 3).astype(dtype)
    np.save(tmp_path / "matrix.npy", np.asfortranarray(matrix))
    with h5py.File(tmp_path / "matrix.h5", "w") as file:
        file["data"] = matrix
    for path in tmp_path.iterdir():
        table = read_table_file(path, target=0)
        assert (table.features == matrix[:, 1:]).all()
        assert (table.target == matrix[:, 0]).all()


def test_dataset_option_selects_hdf5_group(read_table_file, tmp_path):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        for group, row_count in (("train", 5), ("test", 2)):
            file[f"{group}/X"] = np.ones((row_count, 2))
            file[f"{group}/y"] = np.arange(row_count)
    with pytest.raises(InputError, match=r"test/X \(2, 2\).*--dataset"):
        read_table_file(path, target="y")
    table = read_table_file(path, target="y", options=TableOptions(dataset="/train"))
    assert table.schema.feature_names == ["X_0", "X_1"]
    assert table.target.tolist() == [0, 1, 2, 3, 4]


def test_edge_columns_are_not_inferred_from_dataset_order(read_edge_file, tmp_path):
    frame = pandas.DataFrame({"user": [1], "item": [2], "rating": [5]})
    path = datasets.write_binary_table(frame, tmp_path / "columns.h5")
    with pytest.raises(InputError, match="--columns SOURCE,TARGET"):
        read_edge_file(path)
    assert read_edge_file(path, columns="user,item,rating").weights == [5]


def test_edge_matrix_must_have_one_edge_per_row(read_edge_file, tmp_path):
    path = tmp_path / "edges.npy"
    np.save(path, np.arange(10).reshape(5, 2))
    assert len(read_edge_file(path).endpoints) == 5
    np.save(path, np.arange(10).reshape(2, 5))
    with pytest.raises(InputError, match="5 unnamed columns"):
        read_edge_file(path, weighted=False)


@pytest.mark.parametrize(
    ("suffix", "marker", "offset", "replacement"),
    [
        (".npy", b"'descr'", 0, b"\0"),
        (".npz", b"y.npy", 25, b"\xff\xff"),  # the start of the deflate stream
        (".npz", b"PK\x01\x02", 10, b"\x63"),  # the compression method
        (".h5", b"SNOD", 0, b"\0"),  # a node of the root group
    ],
)
def test_damaged_file_raises_input_error(
    read_table_file, tmp_path, suffix, marker, offset, replacement
):
    path, values = tmp_path / f"table{suffix}", np.arange(9.0)
    np.save(tmp_path / "table.npy", values)
    np.savez_compressed(tmp_path / "table.npz", y=values)
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["y"] = values
    data = bytearray(path.read_bytes())
    start = data.index(marker) + offset
    data[start : start + len(replacement)] = replacement
    path.write_bytes(data)
    with pytest.raises(InputError, match=f"table{suffix} cannot be read as"):
        read_table_file(path)


@pytest.mark.parametrize("name", ["table.h5", "table.h5.gz"])
def test_damaged_string_heap_is_rejected(tmp_path, name):
    """The HDF5 library loops forever on this file, so it is opened in a process with a timeout."""
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file.update(town=["Oslo", "Rome"] * 30, y=np.arange(60))
    data = bytearray((tmp_path / "table.h5").read_bytes())
    offset = data.index(b"GCOL") + 64
    data[offset : offset + 256] = bytes(256)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    arguments = ("boost", tmp_path / name, "--target", "y", "-o", tmp_path / "model.h5")
    assert "string heap is corrupt" in run_cli(*arguments, expected_exit_code=2).stderr
