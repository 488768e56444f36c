"""Fixtures of the edge reader tests."""

import pytest
from support.text_files import read_edge_tuples


@pytest.fixture
def read_edge_text(tmp_path):
    """Return a function that writes text to a file and reads its edges."""

    def write_and_read(text, **options):
        (tmp_path / "edges").write_bytes(text.encode())
        return read_edge_tuples(tmp_path / "edges", **options)

    return write_and_read
