"""Detection of unsupported and corrupt result files."""

import os
import shutil

import h5py
import numpy as np
import pytest
from support import datasets
from support.datasets import FIXTURE_DIRECTORY
from support.processes import run_cli
from xxhash import xxh3_64_intdigest

import hpcembed
from hpcembed import InputError
from hpcembed.storage import results


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.h5"


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (None, "not an HDF5 file"),
        ({}, "not written by hpcembed"),
        ({"format_version": 99, "kind": "trees"}, "upgrade hpcembed"),
        ({"format_version": 1, "kind": "predictions"}, "holds predictions, not embedding or trees"),
    ],
)
def test_unsupported_file_is_rejected(path, attributes, message):
    path.write_text("text")
    if attributes is not None:
        with h5py.File(path, "w") as file:
            file.attrs.update(attributes)
            file.create_group("params")
    with pytest.raises(InputError, match=message):
        hpcembed.load(path)


def test_checksum_matches_documented_algorithm(path):
    hpcembed.sample(10**9, 1_200_000, output=path)
    with h5py.File(path) as file:
        data = file["indices"][:].tobytes()
        stored_checksum = file["indices"].attrs["checksum"]
    block_bytes = 2**22
    block_hashes = [
        xxh3_64_intdigest(data[index * block_bytes : (index + 1) * block_bytes], seed=index)
        for index in range(3)
    ]
    assert sum(block_hashes) % 2**64 == stored_checksum


def test_bit_flip_is_detected_or_harmless(path):
    vectors = datasets.make_random_vectors(100, 8)
    vectors.params = {"model": "cbow", "dim": 8}
    vectors.save(path)
    original = path.read_bytes()
    rejected_count = 0
    for offset in np.random.default_rng(0).choice(len(original), 400, replace=False):
        corrupted = bytearray(original)
        corrupted[offset] ^= 0x10
        path.write_bytes(corrupted)
        try:
            loaded = hpcembed.load(path)
        except InputError as error:
            assert "damaged" in str(error)
            rejected_count += 1
        else:  # some bytes are padding
            assert loaded.params == vectors.params
            for name in ("keys", "vectors", "counts"):
                assert np.array_equal(getattr(loaded, name), getattr(vectors, name))
    assert rejected_count > 200


@pytest.mark.parametrize("min_mapped_bytes", [1, 10**9])
def test_modified_dataset_is_rejected_until_checksum_is_deleted(
    path, monkeypatch, min_mapped_bytes
):
    monkeypatch.setattr(results, "MIN_MAPPED_BYTES", min_mapped_bytes)
    datasets.make_random_vectors().save(path)
    with h5py.File(path, "r+") as file:
        file["vectors"][7, 3] = 5
    with pytest.raises(InputError, match="damaged: /vectors does not match its checksum"):
        hpcembed.load(path)
    with h5py.File(path, "r+") as file:
        del file["vectors"].attrs["checksum"]
    assert hpcembed.load(path).vectors[7, 3] == 5


@pytest.mark.parametrize(("field", "value"), [("left", 0), ("left", 10**6), ("feature", 1)])
def test_malformed_tree_is_rejected(path, field, value):
    shutil.copy(FIXTURE_DIRECTORY / "trees-1.h5", path)
    with h5py.File(path, "r+") as file:
        file["nodes"][field][0] = value
    with pytest.raises(InputError, match="damaged: a split's child or feature"):
        hpcembed.load(path)


def test_zeroed_block_in_string_heap_is_rejected(path):
    """The HDF5 library loops forever on this file, so it is opened in a process with a timeout."""
    datasets.make_random_vectors(3000).save(path)
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"GCOL") + 1024  # GCOL is the signature of a global heap collection
    content[offset : offset + 512] = bytes(512)
    path.write_bytes(content)
    assert "damaged" in run_cli("similar", path, "0", expected_exit_code=2).stderr


def test_truncated_file_is_rejected(path):
    datasets.make_random_vectors().save(path)
    os.truncate(path, 9000)
    with pytest.raises(InputError, match="damaged"):
        hpcembed.load(path)


def test_string_with_zero_byte_raises_input_error(path):
    vectors = datasets.make_random_vectors()
    vectors.keys[3] = "a\0b"
    with pytest.raises(InputError, match=r"cannot store 'a\\x00b' in /keys"):
        vectors.save(path)
