"""Tests of the header detector. Each case separates rows by "/" and fields by ","."""

from dataclasses import replace

import pytest

from hpcembed.readers.delimited.header import detect_header, get_column_names
from hpcembed.readers.delimited.row_type import RowType
from hpcembed.readers.delimited.sample import HeaderHints, SampleRow
from hpcembed.readers.edges.columns import match_endpoint_names

HEADER, DATA, AMBIGUOUS = RowType.HEADER, RowType.DATA, RowType.AMBIGUOUS
TABLE_HINTS = HeaderHints(
    allows_dates_and_missing=True, is_rectangular=True, expects_header=True, search_row_count=10
)
EDGE_HINTS = HeaderHints(name_matcher=match_endpoint_names, key_column_count=2, search_row_count=10)


def make_rows(text):
    return [
        SampleRow(line.replace('"', "").split(","), is_quoted=line.startswith('"'))
        for line in text.split("/")
    ]


@pytest.mark.parametrize("hints", [TABLE_HINTS, EDGE_HINTS], ids=["table", "edges"])
@pytest.mark.parametrize(
    ("text", "header", "expected"),
    [
        ("u,v/1,2/3,4", None, (0, HEADER)),
        ("1,2/3,4", None, (0, DATA)),
        ("Title/1,2/3,4", None, (1, DATA)),
        ("Title/Exported,in,May/u,v/1,2/3,4", None, (2, HEADER)),
        ("Title/1,2/3,4", True, (1, HEADER)),
        ("Title/u,v/1,2", False, (1, DATA)),
        ('"u","v"/"1",5,6/"2",7,8', None, (0, HEADER)),
    ],
)
def test_tables_and_edge_lists_agree_on_unambiguous_rows(text, header, expected, hints):
    assert detect_header(make_rows(text), hints, header) == expected


@pytest.mark.parametrize(
    ("text", "hints", "expected"),
    [
        ("ann,bob/cy,dee", TABLE_HINTS, (0, HEADER)),
        ("ann,bob/cy,dee", replace(TABLE_HINTS, expects_header=False), (0, DATA)),
        ("ann,bob/cy,dee", EDGE_HINTS, (0, DATA)),
        ("ann,bob/cy,dee", replace(EDGE_HINTS, column_names={"ann", "bob"}), (0, HEADER)),
        ("oops,1.5/2,2.5", TABLE_HINTS, (0, AMBIGUOUS)),
        ("May,2024,draft/a,y/1,2", replace(TABLE_HINTS, column_names={"y"}), (1, HEADER)),
        ("hot,cold/start,end/up,down", EDGE_HINTS, (0, DATA)),
        ("Our,graph/source,target/up,down", EDGE_HINTS, (1, HEADER)),
        ("a,b,heavy/b,c,1", EDGE_HINTS, (0, DATA)),
        ("a,b,2019,2020/c,d,2001,2005", EDGE_HINTS, (0, DATA)),
        ("a,b,note/c,d,NA", EDGE_HINTS, (0, DATA)),
        ("word,count", HeaderHints(numeric_columns=(1,)), (0, HEADER)),
        ("word,7", HeaderHints(numeric_columns=(1,)), (0, DATA)),
        ("word,nan", HeaderHints(numeric_columns=(1,)), (0, DATA)),
        ("id,label", HeaderHints(column_names={"label"}, numeric_columns=()), (0, HEADER)),
        ("id,team/1,2", HeaderHints(column_names={"label"}, numeric_columns=()), (0, DATA)),
    ],
)
def test_hints_resolve_ambiguous_rows(text, hints, expected):
    assert detect_header(make_rows(text), hints) == expected


@pytest.mark.parametrize(
    ("text", "hints", "expected"),
    [
        ("a,b,/1,2", TABLE_HINTS, ["a", "b"]),
        ('"a","b"/"x",2,', TABLE_HINTS, ["a", "b", ""]),
        ('"a","b"/"1",2,3', TABLE_HINTS, ["", "a", "b"]),
        ('"u","v","note"/"1",2,3,""', EDGE_HINTS, ["", "u", "v", "note"]),
        ("u,v,note/1,2", EDGE_HINTS, ["u", "v", "note"]),
    ],
)
def test_column_names_are_aligned_with_body(text, hints, expected):
    assert get_column_names(make_rows(text), hints) == expected
