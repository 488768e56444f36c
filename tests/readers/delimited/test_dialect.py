"""Tests of the delimiter detector."""

import pytest

from hpcembed.readers.delimited.dialect import WHITESPACE, DialectHints, detect_delimiter

TABLE_HINTS = DialectHints(candidates=",;\t|", default=",", is_rectangular=True)
LIST_HINTS = DialectHints(candidates="\t;,|", default=WHITESPACE, is_rectangular=False)


@pytest.mark.parametrize("hints", [TABLE_HINTS, LIST_HINTS], ids=["table", "list"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\nc,d\n", ","),
        ("a|b\rc|d\r", "|"),
        ("1,5;2,5\n3,5;4,5\n", ";"),
        ("Rents, by town\nNew York\t1\nOslo\t2\n", "\t"),
        ('a,"x;y"\nb,"one;""two""\nthree;\nfour;"\n', ","),
        ("a b\n1 2\n3 4\n", WHITESPACE),
    ],
)
def test_tables_and_lists_agree_on_unambiguous_text(text, expected, hints):
    assert detect_delimiter(text, hints) == expected


@pytest.mark.parametrize(
    ("text", "table_delimiter", "list_delimiter"),
    [
        ("", ",", WHITESPACE),
        ("New York\nOslo\n", ",", WHITESPACE),
        ('a\tb\tsaid,"hi\n3,4\n', "\t", ","),
        ("tags,y\na;b,1\nc;d,0\n", ",", ";"),
        ("gi|1 gi|2\ngi|3 gi|4\n", "|", WHITESPACE),
        ("a b 0,5\nb c 1,5\n", ",", WHITESPACE),
        ("1 234\t5\n6 789\t0\n", "\t", WHITESPACE),
    ],
)
def test_hints_resolve_ambiguous_text(text, table_delimiter, list_delimiter):
    assert detect_delimiter(text, TABLE_HINTS) == table_delimiter
    assert detect_delimiter(text, LIST_HINTS) == list_delimiter


@pytest.mark.parametrize("is_rectangular", [False, True])
@pytest.mark.parametrize("candidates", [";|", "|;"])
def test_candidate_order_breaks_ties(candidates, is_rectangular):
    hints = DialectHints(candidates=candidates, default=",", is_rectangular=is_rectangular)
    assert detect_delimiter("a;b|c\nd;e|f\n", hints) == candidates[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Data; draft\n5  5  "37,50"\n9  7  "79,86"\n', WHITESPACE),
        ('a b y\n1 "x|y" ann\n2 z bob\n', WHITESPACE),
        ('a, y\n1, "x;y"\n2, z\n', ","),
        ('title\n"Paris, TX"\nNew York\n', ","),
        ('title\nThe "Big" One\nThe Small One\n', ","),
    ],
)
def test_quoted_delimiter_between_spaces_implies_whitespace(text, expected):
    assert detect_delimiter(text, TABLE_HINTS) == expected
