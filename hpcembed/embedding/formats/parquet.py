"""The writer of vectors as a Parquet table with the columns `key`, `count` and `vector`."""

from typing import BinaryIO

import pyarrow as pa

from hpcembed.embedding.formats.batches import iter_row_batches, to_list_array
from hpcembed.embedding.vectors import Vectors


def write_parquet(vectors: Vectors, file: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter  # imported here so that other formats do not load it

    matrix = vectors.vectors
    vector_type = pa.list_(pa.float32(), matrix.shape[1])
    schema = pa.schema({"key": pa.string(), "count": pa.int64(), "vector": vector_type})
    with ParquetWriter(file, schema, use_dictionary=False) as writer:
        for rows in iter_row_batches(matrix):
            columns = [vectors.keys[rows], vectors.counts[rows], to_list_array(matrix[rows])]
            writer.write_table(pa.table(columns, schema=schema))
