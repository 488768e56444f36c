"""Plain-text tables and line wrapping."""

from hpcembed.inspection.formatting import format_table, wrap_items


def test_table_has_one_unwrapped_literal_line_per_row():
    long_value = "word " * 50 + "end"
    rows = [["[bold]x", long_value], ["a\nb", ""], ["c", "\x1b[2J"]]
    assert format_table(rows) == [f"[bold]x  {long_value}", r"a\nb", r"c        \x1b[2J"]


def test_wrapping_never_splits_an_item():
    assert wrap_items(["a=1", "b=2", "c=x y z w", "d=4"], 8) == ["a=1  b=2", "c=x y z w", "d=4"]
