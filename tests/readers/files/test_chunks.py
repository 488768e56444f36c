"""Tests of reading byte ranges in chunks."""

import gzip
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcembed import InputError
from hpcembed.readers.files import chunks
from hpcembed.readers.files.chunks import ByteRange, read_chunks
from hpcembed.readers.files.input_file import InputFile


@given(
    st.text("ab\n\r", max_size=40),
    st.lists(st.integers(0, 40)),
    st.integers(1, 9),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_adjacent_ranges_yield_every_record_once_in_order(
    tmp_path_factory, text, offsets, chunk_bytes, is_compressed, encoding
):
    path = tmp_path_factory.mktemp("ranges") / ("text.gz" if is_compressed else "text")
    data = text.encode(encoding)
    path.write_bytes(gzip.compress(data) if is_compressed else data)
    bounds = sorted([0, len(data), *(min(offset, len(data)) for offset in offsets)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
        byte_ranges = [ByteRange(InputFile(path), start, stop) for start, stop in pairwise(bounds)]
        contents = [
            chunk.data for byte_range in byte_ranges for chunk in read_chunks(byte_range, b"\n")
        ]
    assert b"".join(contents) == text.encode()
    assert all(content.endswith(b"\n") for content in contents[:-1])


def test_offsets_beyond_32_bits(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(2**32)
        file.write(b"first\nsecond\n")
    (chunk,) = read_chunks(ByteRange(InputFile(tmp_path / "sparse"), 2**32 + 1), b"\n")
    assert (chunk.start, chunk.data) == (2**32 + 6, b"second\n")


@pytest.mark.parametrize("name", ["text", "text.gz"])
@pytest.mark.parametrize("preceding_bytes", [0, 3, 40])
@pytest.mark.parametrize("ending", [b"", b"\n", b"\nlast\n"])
def test_record_limit_is_exact(tmp_path, monkeypatch, name, preceding_bytes, ending):
    monkeypatch.setattr(chunks, "MAX_RECORD_BYTES", 100)

    def read_file(record_bytes):
        data = b"\n" * preceding_bytes + b"x" * record_bytes + ending
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
        file_chunks = read_chunks(ByteRange(InputFile(tmp_path / name)), size=30)
        assert b"".join(chunk.data for chunk in file_chunks) == data

    read_file(100)
    with pytest.raises(InputError, match=f"line {preceding_bytes + 1}: a line is longer than"):
        read_file(101)
