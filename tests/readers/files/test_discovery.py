"""Tests of the expansion of paths into files."""

import bz2
import gzip
import lzma

import pytest
from support.text_files import read_token_lines

from hpcembed import InputError
from hpcembed.readers.files.discovery import find_files


def test_directories_globs_and_compressed_files(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a[1].txt").write_bytes(b"one")
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"two"))
    (tmp_path / "c.bz2").write_bytes(bz2.compress(b"three"))
    (tmp_path / "deep" / "d.xz").write_bytes(lzma.compress(b"four"))
    (tmp_path / ".hidden").write_bytes(b"no")
    assert read_token_lines(tmp_path) == [["one"], ["two"], ["three"], ["four"]]
    assert read_token_lines([f"{tmp_path}/*.*z*", tmp_path / "a[1].txt"]) == [
        ["two"],
        ["three"],
        ["one"],
    ]
    with pytest.raises(InputError, match="no such file"):
        find_files(f"{tmp_path}/*.csv")
