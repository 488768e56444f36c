"""Reading of a file's header and rows as unparsed bytes, in any ASCII-compatible encoding."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcembed.readers.delimited.csv_format import detect_csv_format
from hpcembed.readers.files.chunks import ByteRange, Chunk, read_chunks, read_head
from hpcembed.readers.files.input_file import InputFile, strip_compression_suffix
from hpcembed.readers.files.quoting import split_rows
from hpcembed.readers.files.signatures import reject_foreign_format
from hpcembed.readers.options import TableOptions

_TABLE_SUFFIXES = (".csv", ".tsv")
_NONBLANK_LINE = re.compile(rb"[^\r\n]*\S[^\r\n]*")


@dataclass(frozen=True)
class FileHeader:
    """The header of a file, and the range of the rows that follow it."""

    body: ByteRange
    line: bytes = b""  # empty if there is no header
    delimiter: str | None = None  # None unless the file is a table
    is_empty: bool = False


def read_file_header(file: InputFile, header: bool | None) -> FileHeader:
    """Locate the header. If `header` is None, it is detected only in .csv and .tsv files."""
    head = read_head(file)
    if b"\0" in head.data:  # the lines of any text format can be sampled
        reject_foreign_format(head, "lines can be sampled only from text files")
    if strip_compression_suffix(file.path).suffix.lower() in _TABLE_SUFFIXES:
        if csv_format := detect_csv_format(file, TableOptions(header=header), raw=True):
            return FileHeader(csv_format.body, csv_format.header_line, csv_format.delimiter)
        return FileHeader(ByteRange(file), is_empty=True)
    for chunk in read_chunks(ByteRange(file)):
        if line := _NONBLANK_LINE.search(chunk.data):
            if header:
                return FileHeader(ByteRange(file, chunk.start + line.end()), line[0])
            return FileHeader(ByteRange(file))
    return FileHeader(ByteRange(file), is_empty=True)


def split_records(chunk: Chunk, delimiter: str | None) -> pa.Array:
    """Return the non-blank rows as bytes, without their line terminators."""
    chunk.validate_text(require_utf8=False)
    rows = split_rows(chunk, delimiter)[1]
    nonblank_indices = np.flatnonzero(pc.binary_length(pc.ascii_trim_whitespace(rows)).to_numpy())
    return pc.ascii_rtrim(rows.take(nonblank_indices), "\r\n").view(pa.large_binary())
