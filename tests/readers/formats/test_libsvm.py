"""Sparse tables in LIBSVM files."""

import gzip

import numpy as np
import pytest

from hpcembed import InputError
from hpcembed.readers.tables.schema import Schema
from hpcembed.readers.tables.table import to_dense

NAN = np.nan


@pytest.mark.parametrize(
    "text",
    [
        "1\n-1 1:0.5 3:2\n1 0:0 2:-1e1\n",
        "\ufeff# made by hand\r\n+1 \r\n\r\n-1\t3:2  1:.5 # second\r\n 1.0 0:0 2:-10 3:nan",
    ],
)
def test_formatting_variants_parse_identically(read_table_text, text):
    table = read_table_text(text)
    expected = [[NAN] * 4, [NAN, 0.5, NAN, 2], [0, NAN, -10, NAN]]
    np.testing.assert_array_equal(to_dense(table.features), expected)
    assert table.target.tolist() == [1, -1, 1]
    assert table.group is None
    for feature_count in (2, 6):
        schema = Schema(feature_count, from_libsvm=True)
        assert read_table_text(text, schema=schema).features.shape == (3, feature_count)


def test_groups_come_from_qid_fields_or_size_file(read_table_text, read_table_file, tmp_path):
    assert len(set(read_table_text("1 qid:7 1:1\n0 qid:7 1:2\n1 qid:3\n").group)) == 2
    (tmp_path / "table.query").write_text("1\n2\n")
    assert read_table_text("1 1:1\n0 1:2\n1 1:3\n").group.tolist() == [0, 1, 1]
    (tmp_path / "table.gz").write_bytes(gzip.compress(b"1 1:1\n"))
    with pytest.raises(InputError, match="sum to 3, but the data has 1 lines"):
        read_table_file(tmp_path / "table.gz")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("yes 1:1", "line 2: 'yes' is not a number"),
        ("1 1:1 2", "line 2: '2' is not index:value"),
        ("1 -1:1", "is not index:value"),
        ("1 1:x", "line 2: '1:x' has a value that is not a number"),
        ("1 2:1 1:1 2:3", "line 2: '2:3' repeats an index"),
        ("1 134217728:1", "line 2: '134217728:1' has an index above the maximum, 134,217,727$"),
        ("1 99999999999:1", "has an index above the maximum"),
        (f"1 {10**30}:1", "has an index above the maximum"),
        ("1 qid:1 1:1", "2 lines contain 1 qid fields"),
    ],
)
def test_invalid_line_raises_specific_error(read_table_text, line, message):
    with pytest.raises(InputError, match=message):
        read_table_text(f"0 1:1\n{line}\n")
