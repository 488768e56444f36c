"""The registry of binary table formats, and detection of a file's format.

To add a format, implement `base.TableFile` in a new module and add an entry to `TABLE_FORMATS`.
Both tables and edge lists can then be read from it. A file that matches no entry is read as text.
"""

from pathlib import Path

from hpcembed.readers.files.input_file import InputFile, strip_compression_suffix
from hpcembed.readers.formats import arrays, parquet
from hpcembed.readers.formats.base import TableFormat

TABLE_FORMATS = [
    TableFormat(
        "Parquet",
        parquet.open_parquet,
        suffixes=(".parquet",),
        signature=b"PAR1\x15",
        is_internally_compressed=parquet.is_internally_compressed,
    ),
    TableFormat("HDF5", arrays.open_hdf5, suffixes=(".h5", ".hdf5"), signature=b"\x89HDF"),
    TableFormat("NPY", arrays.open_numpy, suffixes=(".npy",), signature=b"\x93NUMPY"),
    TableFormat("NPZ", arrays.open_numpy, suffixes=(".npz",)),
]


def detect_format(path: Path) -> TableFormat | None:
    """Return the format of the file by its signature or else its suffix, or None if it is text."""
    if table_format := detect_internally_compressed_format(path):
        return table_format
    prefix_length = max(len(table_format.signature or b"") for table_format in TABLE_FORMATS)
    with InputFile(path).open_stream() as stream:
        prefix = stream.read(prefix_length)
    for table_format in TABLE_FORMATS:
        if table_format.signature and prefix.startswith(table_format.signature):
            return table_format
    suffix = strip_compression_suffix(path).suffix.lower()
    for table_format in TABLE_FORMATS:
        if suffix in table_format.suffixes:
            return table_format
    return None


def detect_internally_compressed_format(path: Path) -> TableFormat | None:
    """Return the format of a file that must not be decompressed despite its suffix, or None."""
    for table_format in TABLE_FORMATS:
        if table_format.is_internally_compressed and table_format.is_internally_compressed(path):
            return table_format
    return None
