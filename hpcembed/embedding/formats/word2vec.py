"""Writers of the word2vec text and binary formats."""

from typing import BinaryIO

from hpcembed.embedding.formats.batches import format_rows, iter_row_batches
from hpcembed.embedding.vectors import Vectors

INVALID_KEY_PATTERN = r"[ \t\r\n\v\f\x00]|^$"


def write_text(vectors: Vectors, file: BinaryIO) -> None:
    _write_header(vectors, file)
    for rows in iter_row_batches(vectors.vectors):
        entries = zip(vectors.keys[rows], format_rows(vectors.vectors[rows], " "), strict=True)
        file.write("".join(f"{key} {values}\n" for key, values in entries).encode())


def write_binary(vectors: Vectors, file: BinaryIO) -> None:
    _write_header(vectors, file)
    for rows in iter_row_batches(vectors.vectors):
        entries = zip(vectors.keys[rows], vectors.vectors[rows].astype("<f4"), strict=True)
        file.write(b"".join(b"%b %b\n" % (key.encode(), row.tobytes()) for key, row in entries))


def _write_header(vectors: Vectors, file: BinaryIO) -> None:
    file.write(b"%d %d\n" % vectors.vectors.shape)
