"""Export of vectors in each format, and loading of the word2vec formats that it writes."""

import numpy as np
import pyarrow.parquet
import pytest
from support.datasets import convert_to_gensim, import_gensim_models, make_random_vectors

from hpcembed import InputError, load
from hpcembed.embedding.formats import batches
from hpcembed.embedding.formats.export import EXPORT_FORMATS, ExportFormat

KEYS = ["the", "ж" * 100, "#", '"', "1", "a,b", "no\xa0break", "%", "\xa0", "\u3000the", "{}"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "_ELEMENTS_PER_BATCH", 30)


def assert_vectors_equal(keys, values, expected):
    assert list(keys) == expected.keys.tolist()
    assert np.array_equal(np.asarray(values, np.float32), expected.vectors)


@pytest.mark.parametrize("name", ["words.txt", "words.bin", "words.vec.gz", "words.bin.bz2"])
@pytest.mark.parametrize("dim", [1, 12])
def test_word2vec_formats_round_trip_with_gensim(tmp_path, name, dim):
    vectors = make_random_vectors(keys=KEYS, dim=dim)
    path = tmp_path / name
    is_binary = "bin" in name
    vectors.export(path)
    reference = import_gensim_models().KeyedVectors.load_word2vec_format(path, binary=is_binary)
    assert_vectors_equal(reference.index_to_key, reference.vectors, vectors)
    loaded = load(path)
    assert_vectors_equal(loaded.keys, loaded.vectors, vectors)

    convert_to_gensim(vectors).save_word2vec_format(str(path), binary=is_binary)
    load(path).save(tmp_path / "words.h5")
    loaded = load(tmp_path / "words.h5")
    assert_vectors_equal(loaded.keys, loaded.vectors, vectors)


def test_binary_file_of_many_blocks_round_trips(tmp_path):
    vectors = make_random_vectors(9000, 300)
    loaded = load(*vectors.export(tmp_path / "words", "binary"))
    assert_vectors_equal(loaded.keys, loaded.vectors, vectors)


def test_parquet_and_projector_preserve_spaces_in_keys(tmp_path):
    vectors = make_random_vectors(keys=[*KEYS, "New York"])
    table = pyarrow.parquet.read_table(*vectors.export(tmp_path / "words.parquet")).to_pydict()
    assert_vectors_equal(table["key"], table["vector"], vectors)
    assert table["count"] == vectors.counts.tolist()

    vector_path, metadata_path = vectors.export(tmp_path / "words.tsv")
    header, *rows = (line.split("\t") for line in metadata_path.read_text().splitlines())
    assert (header, metadata_path.name) == (["key", "count"], "words.metadata.tsv")
    assert_vectors_equal([key for key, _ in rows], np.loadtxt(vector_path, delimiter="\t"), vectors)


def test_new_format_needs_only_a_writer_and_a_table_entry(tmp_path, monkeypatch):
    def write_npy(vectors, array_file, key_file):
        np.save(array_file, vectors.vectors)
        key_file.write("\n".join(vectors).encode())

    npy_format = ExportFormat(write_npy, (".npy",), r"\n", sidecar_suffixes=(".keys",))
    monkeypatch.setitem(EXPORT_FORMATS, "npy", npy_format)
    vectors = make_random_vectors()
    array_path, key_path = vectors.export(tmp_path / "words.npy")
    assert_vectors_equal(key_path.read_text().split("\n"), np.load(array_path), vectors)
    with pytest.raises(InputError, match="format='npy' cannot represent"):
        make_random_vectors(keys=["a\nb"]).export(array_path)
    with pytest.raises(InputError, match="only text and binary can be compressed"):
        vectors.export(tmp_path / "words.npy.gz")


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("old.txt", "New York", "'New York' contains whitespace"),
        ("old.bin", "a\nb", r"'a\\nb' contains whitespace"),
        ("old.tsv", "a\tb", r"'a\\tb' contains whitespace"),
        ("old.h5", "valid", "must not replace an HDF5 file"),
        ("old.npy", "valid", "specify a format"),
    ],
)
def test_rejected_export_preserves_existing_file(tmp_path, name, key, message):
    (tmp_path / name).write_text("old")
    vectors = make_random_vectors(keys=["first", key])
    with pytest.raises(InputError, match=message):
        vectors.export(tmp_path / name, "text" if "h5" in name else None)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_zip_extension_is_rejected_without_writing(tmp_path):
    with pytest.raises(InputError, match=r"not \.zip"):
        make_random_vectors().export(tmp_path / "words.txt.zip")
    assert not list(tmp_path.iterdir())
