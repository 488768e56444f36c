"""Plain-text formatting. It emits no colours and breaks no values, so output is safe to grep."""

from collections.abc import Iterable, Sequence

COLUMN_SEPARATOR = "  "


def escape_unprintable(text: str) -> str:
    """Escape line breaks, terminal control sequences and other unprintable characters."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_table(rows: Iterable[Sequence[str]]) -> list[str]:
    """Return one line per row, with escaped fields in left-aligned columns."""
    escaped_rows = [list(map(escape_unprintable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    return [COLUMN_SEPARATOR.join(map(str.ljust, row, widths)).rstrip() for row in escaped_rows]


def wrap_items(items: Iterable[str], max_width: int) -> list[str]:
    """Pack `items` into lines. Unlike textwrap, this never breaks at a space within an item."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1] + COLUMN_SEPARATOR + item) <= max_width:
            lines[-1] += COLUMN_SEPARATOR + item
        else:
            lines.append(item)
    return lines
