"""The writer of the two TSV files that the TensorBoard embedding projector reads."""

from typing import BinaryIO

from hpcembed.embedding.formats.batches import format_rows, iter_row_batches
from hpcembed.embedding.vectors import Vectors

INVALID_KEY_PATTERN = r"[\t\r\n]|^\s*$"
METADATA_SUFFIX = ".metadata.tsv"


def write_projector(vectors: Vectors, vector_file: BinaryIO, metadata_file: BinaryIO) -> None:
    metadata_file.write(b"key\tcount\n")  # the projector requires a header for several columns
    for rows in iter_row_batches(vectors.vectors):
        lines = format_rows(vectors.vectors[rows], "\t")
        vector_file.write("".join(f"{line}\n" for line in lines).encode())
        entries = zip(vectors.keys[rows], vectors.counts[rows], strict=True)
        metadata_file.write("".join(f"{key}\t{count}\n" for key, count in entries).encode())
