"""Reader for word2vec's text and binary formats, and for GloVe's, which has no header."""

import logging
import re
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcembed.readers.delimited.lines import DelimitedLines
from hpcembed.readers.files.chunks import (
    LINE_TERMINATORS,
    ByteRange,
    Chunk,
    find_line_ends,
    read_chunks,
)
from hpcembed.readers.files.input_file import InputFile
from hpcembed.readers.values import is_number, to_numpy
from hpcembed.runtime.errors import InputError

log = logging.getLogger("hpcembed")

_HEADER = re.compile(rb"\s*(?P<count>\d{1,18})[ \t]+(?P<dim>\d{1,9})[ \t]*(\r\n?|\n)")
_FIRST_LINE = re.compile(rb"\s*([^\r\n]*)")
_NUMBER = re.compile(rb"[-+.\d][-+.\de]*|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_ROW_WITHOUT_KEY = re.compile(rb"\s*-?\d\.\d")
_DECIMAL_FRACTION = re.compile(rb"-?\d+\.\d+")
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1f]")
_WORD_AND_SPACE = re.compile(rb"[^\0- ]+ ")
_LINE_BREAKS = (b"\n", b"\r\n")
_MIN_TEXT_NUMBERS = 3  # binary data is unlikely to spell this many numbers
_MIN_TEXT_COMPONENTS = 4  # or to consist of printable characters for this many floats
_MIN_COMPARED_NUMBERS = 8
_MAX_COMPARED_NUMBERS = 200
_HEAD_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 22


def read_word2vec(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys and the float32 vectors in a file, detecting its format."""
    file = InputFile(path)
    chunk = next(read_chunks(ByteRange(file)), Chunk(file, 0, b""))
    head = chunk.data[:_HEAD_BYTES]
    header = _HEADER.match(head)
    if header and int(header["dim"]):
        count, dim = int(header["count"]), int(header["dim"])
        if _is_text_format(head[header.end() :], count, dim):
            keys, vectors = _read_text_format(file, chunk.start + header.end(), dim)
        else:
            keys, vectors = _read_binary_format(file, chunk.start + header.end(), dim, count)
        if len(keys) != count:
            raise InputError(
                f"{path} contains {len(keys):,} vectors, but its header declares {count:,}"
            )
    else:
        dim = _count_text_numbers(head)
        if not dim or _ROW_WITHOUT_KEY.match(head):
            raise InputError(f"{path} is neither an HDF5 file nor a word2vec vector file")
        keys, vectors = _read_text_format(file, 0, dim)
    # The original word2vec tool truncates long words, even inside a UTF-8 sequence.
    strings = np.array([key.decode(errors="backslashreplace") for key in keys], object)
    is_finite = np.isfinite(vectors).all(axis=1)
    if not is_finite.all():
        raise InputError(f"{path}: the vector of {strings[is_finite.argmin()]!r} is not finite")
    return _drop_duplicate_keys(strings, vectors, path)


def _is_text_format(body: bytes, count: int, dim: int) -> bool:
    """Return whether `body`, the bytes after the header, is text, even if it is malformed."""
    if _count_text_numbers(body) >= min(dim, _MIN_TEXT_NUMBERS):
        return True
    is_printable = _is_utf8_prefix(body) and not _CONTROL_CHARACTER.search(body)
    return is_printable and count * dim >= _MIN_TEXT_COMPONENTS


def _count_text_numbers(data: bytes) -> int:
    """Return how many decimal numbers follow the key on the first line that is not blank."""
    fields = _FIRST_LINE.split(data, maxsplit=1)[1].split()[1:]
    return len(list(takewhile(_NUMBER.fullmatch, reversed(fields))))


def _drop_duplicate_keys(
    keys: np.ndarray, vectors: np.ndarray, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the first vector of each key, as gensim does."""
    indices = pc.dictionary_encode(pa.array(keys, pa.large_string())).indices
    first_rows = np.unique(indices, return_index=True)[1]
    if len(first_rows) == len(keys):
        return keys, vectors
    repeated_keys = np.delete(keys, first_rows)
    message = "warning: %s repeats %d keys, such as %.60r; the first vector of each is used"
    log.warning(message, path, len(set(repeated_keys)), repeated_keys[0])
    return keys[first_rows], vectors[first_rows]


def _read_text_format(file: InputFile, start: int, dim: int) -> tuple[list[bytes], np.ndarray]:
    """Read the lines from offset `start`, which is 0 if the file has no header."""
    keys: list[bytes] = []
    vectors = [np.empty((0, dim), np.float32)]
    message = f"expected a key and {dim} numbers"
    for lines in filter(None, map(_split_lines, read_chunks(ByteRange(file, start)))):
        field_counts = lines.field_counts
        lines.require_all(field_counts > dim, message)
        fields = lines.fields.flatten()
        vector_starts = np.cumsum(field_counts) - dim
        key_ends_in_number = to_numpy(is_number(fields.take(vector_starts - 1)))
        lines.require_all((field_counts == dim + 1) | ~key_ends_in_number, message)
        components = fields.take((vector_starts[:, None] + np.arange(dim)).ravel())
        vectors.append(_parse_vectors(components, lines, dim))
        _check_last_number(components, lines)
        chunk_keys = lines.get_column(0).cast(pa.large_binary()).to_pylist()
        for row in np.flatnonzero(field_counts > dim + 1):  # GloVe has keys with spaces
            words = lines.fields[row].values.cast(pa.large_binary()).to_pylist()[:-dim]
            # Without a header, nothing else detects two lines that have merged.
            if not start and any(map(_DECIMAL_FRACTION.fullmatch, words[1:])):
                lines.require_all(np.arange(len(lines)) != row, message)
            chunk_keys[row] = b" ".join(words)
        is_utf8 = np.array(list(map(_is_utf8_prefix, chunk_keys)))
        lines.require_all(is_utf8, "the key is not UTF-8; convert the file to UTF-8")
        keys += chunk_keys
    return keys, np.concatenate(vectors)


def _split_lines(chunk: Chunk) -> DelimitedLines:
    """Split a chunk at ASCII whitespace, without the UTF-8 check that a truncated key fails."""
    if (zero_offset := chunk.data.find(b"\0")) >= 0:
        raise chunk.make_error(zero_offset, "zero byte in a text file of vectors")
    boundaries, lines = chunk.split_at(find_line_ends(chunk.data))
    lines = pc.ascii_trim_whitespace(lines)
    has_data = pc.not_equal(lines, "")
    fields = pc.ascii_split_whitespace(lines.filter(has_data))
    return DelimitedLines(chunk, boundaries[:-1][to_numpy(has_data)], fields)


def _is_utf8_prefix(data: bytes) -> bool:
    """Return whether `data` is valid UTF-8, except that its last character may be truncated."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return error.reason == "unexpected end of data"
    return True


def _parse_vectors(components: pa.Array, lines: DelimitedLines, dim: int) -> np.ndarray:
    try:
        return components.cast(pa.float32()).to_numpy().reshape(-1, dim)
    except pa.ArrowInvalid as error:
        is_valid = np.all(to_numpy(is_number(components)).reshape(-1, dim), axis=1)
        lines.require_all(is_valid, "a vector must contain only numbers")
        raise InputError(f"{lines.chunk.file}: {error}") from error


def _check_last_number(components: pa.Array, lines: DelimitedLines) -> None:
    """Reject a file that ends, without a line break, in a number shorter than those before it."""
    if lines.chunk.data[-1:].isspace() or len(components) <= _MIN_COMPARED_NUMBERS:
        return
    *lengths, last_length = (
        len(number.lstrip("-")) for number in components[-_MAX_COMPARED_NUMBERS:].to_pylist()
    )
    if last_length < min(lengths):
        raise lines.chunk.make_error(
            lines.offsets[-1],
            f"the file is truncated inside its last number, {components[-1]}; if that number is "
            "complete, append a line break",
        )


def _read_binary_format(
    file: InputFile, start: int, dim: int, count: int
) -> tuple[list[bytes], np.ndarray]:
    """Read the records from offset `start`, each a key, a space and `dim` little-endian floats."""
    keys: list[bytes] = []
    vector_data = bytearray()
    bytes_per_vector = 4 * dim
    buffer = b""
    with file.open_stream(start) as stream:
        while block := stream.read(max(_BLOCK_BYTES, len(buffer))):
            buffer += block
            offset = 0
            while 0 <= (key_stop := buffer.find(b" ", offset)) < len(buffer) - bytes_per_vector:
                keys.append(buffer[offset:key_stop])
                offset = key_stop + 1 + bytes_per_vector
                vector_data += buffer[key_stop + 1 : offset]
            buffer = buffer[offset:]
    vectors = np.frombuffer(vector_data, "<f4").reshape(-1, dim)
    if len(keys) == count:  # otherwise the caller reports the count
        _check_record_boundaries(file, keys, vectors, buffer)
    return [key.lstrip(LINE_TERMINATORS) for key in keys], vectors


def _check_record_boundaries(
    file: InputFile, keys: list[bytes], vectors: np.ndarray, remainder: bytes
) -> None:
    """Reject a file in which the end of a vector was read as the start of the next key."""
    rows = range(1, len(keys))
    if rows and keys[1].startswith(_LINE_BREAKS):
        invalid_rows = (row for row in rows if not keys[row].startswith(_LINE_BREAKS))
    else:  # gensim writes no line breaks, and writes the spaces in a key
        invalid_rows = (
            row
            for row in rows
            if not (_is_utf8_prefix(keys[row]) and min(keys[row], default=0) > ord(" "))
            and _WORD_AND_SPACE.match(vectors[row - 1].tobytes())
        )
    row = next(invalid_rows, len(keys) if remainder.strip() else None)
    if row is not None:
        key = keys[row - 1].strip().decode(errors="backslashreplace") if row else ""
        raise InputError(
            f"{file}: the key {key!r:.60} is not followed by exactly {vectors.shape[1]} floats; "
            "the file is damaged, or that key contains a space"
        )
