"""Row boundaries in delimited text, where a quoted field may contain line breaks.

A quote opens a field only at the start of the field, after any spaces, so `5" pipe` is literal
text. Inside a quoted field, two quotes are an escaped quote and a single quote closes the field.
If `delimiter` is None, quotes have no meaning and every line is a row.
"""

import importlib.util
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from hpcembed.readers.files.chunks import LINE_TERMINATORS, MAX_RECORD_BYTES, Chunk, find_line_ends

_UNCLOSED_QUOTE_MESSAGE = (
    'a quote is not closed at the end of its field; inside a quoted field, escape a quote as ""'
)


def _load_private_csv_module() -> Any:
    """Return a new instance of the module behind `csv`, with a field size limit of its own.

    The limit is module state, so setting it on `csv` would change it for the whole process.
    """
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(sys.maxsize)  # the readers enforce MAX_RECORD_BYTES
    return module


_csv = _load_private_csv_module()


def split_fields(rows: Iterable[str], delimiter: str) -> list[list[str]]:
    """Parse each row separately, so that an unclosed quote cannot consume the following rows."""
    return [next(_csv.reader([row], delimiter=delimiter, skipinitialspace=True)) for row in rows]


def align_to_rows(chunks: Iterable[Chunk], delimiter: str | None) -> Iterator[Chunk]:
    """Regroup chunks of complete lines into chunks of complete rows.

    The first chunk must start, and the last one must end, at a row boundary.
    """
    partial_row = None
    for chunk in chunks:
        if partial_row:
            chunk = Chunk(chunk.file, partial_row.start, partial_row.data + chunk.data)
            partial_row = None
        if ends_in_quotes(chunk.data, delimiter):
            stop = int(find_row_ends(chunk.data, delimiter).max(initial=0))
            partial_row = Chunk(chunk.file, chunk.start + stop, chunk.data[stop:])
            chunk = Chunk(chunk.file, chunk.start, chunk.data[:stop])
        if chunk.data:
            yield chunk
        if partial_row and len(partial_row.data) > MAX_RECORD_BYTES:
            limit = f"a row is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
            raise partial_row.make_error(0, f"{limit}, or {_UNCLOSED_QUOTE_MESSAGE}")
    if partial_row:
        raise partial_row.make_error(0, _UNCLOSED_QUOTE_MESSAGE)


def find_row_ends(data: bytes, delimiter: str | None, starts_in_quotes: bool = False) -> np.ndarray:
    """Return the offset after each line terminator that is outside a quoted field."""
    line_ends = find_line_ends(data)
    transitions = _find_quote_transitions(data, delimiter, starts_in_quotes)
    return line_ends[transitions.searchsorted(line_ends) % 2 == starts_in_quotes]


def iter_row_bounds(data: bytes, delimiter: str) -> Iterator[tuple[int, int]]:
    """Return the (start, stop) offsets of every row, including blank rows."""
    return pairwise([0, *find_row_ends(data, delimiter).tolist(), len(data)])


def split_rows(chunk: Chunk, delimiter: str | None) -> tuple[np.ndarray, pa.Array]:
    """Validate the quotes and split the chunk after every row, as `Chunk.split_at` does."""
    validate_multiline_fields(chunk, delimiter)
    return chunk.split_at(find_row_ends(chunk.data, delimiter))


def validate_multiline_fields(chunk: Chunk, delimiter: str | None) -> None:
    """Raise InputError if a quoted field with a line break appears to start at a stray quote.

    A stray quote pairs with a later quote, which would merge the rows between them into one field.
    """
    transitions = _find_quote_transitions(chunk.data, delimiter)
    if not (delimiter and len(transitions)):
        return
    # Transitions alternate, so those with an odd index close a field.
    next_transitions = transitions.searchsorted(find_line_ends(chunk.data))
    is_in_quotes = (next_transitions % 2 == 1) & (next_transitions < len(transitions))
    closing_indices = np.unique(next_transitions[is_in_quotes])
    is_stray = ~_is_field_boundary(chunk.data, transitions[closing_indices], 1, delimiter)
    if delimiter == "\t":  # TSV writers often do not escape quotes
        tab_offsets = np.flatnonzero(np.frombuffer(chunk.data, np.uint8) == ord("\t"))
        is_stray |= np.isin(closing_indices, transitions.searchsorted(tab_offsets, "right"))
    if is_stray.any():
        opening_index = closing_indices[is_stray][0] - 1
        raise chunk.make_error(transitions[opening_index], _UNCLOSED_QUOTE_MESSAGE)


def ends_in_quotes(data: bytes, delimiter: str | None, starts_in_quotes: bool = False) -> bool:
    """Return whether the complete lines in `data` end inside a quoted field."""

    def compute_final_state(lines: bytes, initial_state: bool) -> bool:
        return len(_find_quote_transitions(lines, delimiter, initial_state)) % 2 != initial_state

    if not delimiter:
        return starts_in_quotes
    last_quote = data.rfind(b'"')
    if last_quote < 0:
        return starts_in_quotes
    if data[last_quote - 1 : last_quote] not in b' "' + LINE_TERMINATORS + delimiter.encode():
        return False  # a single quote that cannot open a field
    # Fast path: the last line with a quote usually ends in the same state for both initial states.
    line = data[data.rfind(b"\n", 0, last_quote) + 1 : last_quote + 1]
    final_states = {compute_final_state(line, state) for state in (False, True)}
    if len(final_states) == 1:
        return final_states.pop()
    return compute_final_state(data, starts_in_quotes)


def _find_quote_transitions(
    data: bytes, delimiter: str | None, starts_in_quotes: bool = False
) -> np.ndarray:
    """Return the offset after each quote that opens or closes a field.

    An even number of consecutive quotes leaves the state unchanged. An odd number toggles the state
    if it could start a field, and otherwise resets the state to unquoted.
    """
    if not delimiter or b'"' not in data:
        return np.empty(0, np.int64)
    is_quote = np.frombuffer(data, np.uint8) == ord('"')
    quote_ranges = np.flatnonzero(np.diff(is_quote, prepend=False, append=False)).reshape(-1, 2)
    has_odd_length = (quote_ranges[:, 1] - quote_ranges[:, 0]) % 2 == 1
    starts, stops = quote_ranges[has_odd_length].T
    is_toggle = _is_field_boundary(data, starts - 1, -1, delimiter)
    toggle_counts = np.cumsum(is_toggle) + starts_in_quotes
    counts_at_last_reset = np.maximum.accumulate(np.where(is_toggle, 0, toggle_counts))
    is_in_quotes = (toggle_counts - counts_at_last_reset) % 2
    return stops[np.diff(is_in_quotes, prepend=int(starts_in_quotes)) != 0]


def _is_field_boundary(data: bytes, offsets: np.ndarray, step: int, delimiter: str) -> np.ndarray:
    """Return whether the first non-space byte from each offset, moving by `step`, ends a field."""
    codes = np.frombuffer(data + b"\n", np.uint8)  # the sentinel is also at offset -1
    offsets = offsets.copy()
    active = np.flatnonzero(codes[offsets] == ord(" "))
    while len(active):
        offsets[active] += step
        active = active[codes[offsets[active]] == ord(" ")]
    return np.isin(codes[offsets], list(LINE_TERMINATORS + delimiter.encode()))
