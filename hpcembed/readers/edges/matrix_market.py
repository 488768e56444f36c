"""Edges of Matrix Market files, which SciPy parses."""

import io
import re

import numpy as np
import pyarrow as pa

from hpcembed.readers.edges.batches import EdgeBatch, NamedEdges, convert_weights
from hpcembed.readers.edges.columns import select_edge_columns
from hpcembed.readers.edges.matrices import make_matrix_nodes, make_shape_hint
from hpcembed.readers.files.chunks import ByteRange, Chunk, read_chunks
from hpcembed.readers.files.input_file import InputFile
from hpcembed.readers.options import EdgeListOptions
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError

_BANNER = re.compile(rb"(?i)\s*%+ ?MatrixMarket([ \t]+(?:matrix|vector)[ \t][^\n]*)")
_COMMENT = re.compile(rb"[%#][^\n]*")
_INTEGER_FIELD = re.compile(rb"(unsigned-)?integer")
_MAX_MOSTLY_ISOLATED_NODES = 1 << 20
_HEADER_TOKEN_COUNT = 7  # of an array: the banner and the shape

type _Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # 1-based rows and columns, and weights


def is_matrix_market(head: Chunk) -> bool:
    """Return whether the first chunk of a file starts with the Matrix Market banner."""
    return bool(_BANNER.match(head.data))


def read_matrix_market_files(
    files: list[InputFile], directed: bool, options: EdgeListOptions, communicator: Communicator
) -> NamedEdges:
    """Collective. Parse the files on the root rank, and give each rank a range of the entries."""
    root_entries: list[_Entries] = []

    def read_files() -> list[tuple[int, int]]:
        entries, shapes = zip(*(_read_file(file, directed, options) for file in files), strict=True)
        root_entries.extend(entries)
        return list(shapes)

    shapes = communicator.bcast_from_root(read_files)
    hints = [
        make_shape_hint(str(file), shape, options.bipartite)
        for file, shape in zip(files, shapes, strict=True)
    ]
    arrays = []
    for index, dtype in enumerate((np.int32, np.int32, np.float64)):
        array = np.concatenate([np.empty(0, dtype), *(entries[index] for entries in root_entries)])
        arrays.append(communicator.alltoall(np.array_split(array, communicator.size))[0])
    batch = EdgeBatch(pa.array(arrays[0]), pa.array(arrays[1]), arrays[2])
    shape = tuple(np.max(shapes, 0))
    endpoint_count = 2 * communicator.allreduce_count(len(batch.sources))
    if max(shape) > max(endpoint_count, _MAX_MOSTLY_ISOLATED_NODES):
        return NamedEdges([batch], hints)  # the indices are sparse IDs
    return NamedEdges([batch], hints, make_matrix_nodes(shape, first_id=1))


def _read_file(
    file: InputFile, directed: bool, options: EdgeListOptions
) -> tuple[_Entries, tuple[int, int]]:
    """Return the edges and the shape of one file."""
    import scipy.io
    import scipy.sparse

    selection = select_edge_columns(["0", "1", "2"], options, str(file))
    if set(selection.endpoints) != {0, 1}:
        raise InputError(f"columns={options.columns!r}: the nodes of {file} are in columns 0 and 1")
    text = _read_normalized_text(file)
    try:
        size, width, entry_count, layout, _, symmetry = scipy.io.mminfo(io.BytesIO(text))
        if not (size and width) or (symmetry != "general" and size != width):  # SciPy may crash
            raise ValueError(f"Invalid shape ({size}, {width}) of a {symmetry} matrix.")
        if layout == "array" and symmetry != "general":  # SciPy pads a truncated triangle
            entry_count = size * (size + (-1 if symmetry == "skew-symmetric" else 1)) // 2
            available_count = len(text.split()) - _HEADER_TOKEN_COUNT
        else:
            available_count = len(text)  # an upper bound, which limits the allocation
        if entry_count > available_count:
            raise ValueError(f"Truncated file. Expected {entry_count:,} entries.")
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(text), spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{file} cannot be read as Matrix Market: {error}") from error

    matrix = matrix if selection.endpoints == (0, 1) else matrix.T
    rows, columns = matrix.row + 1, matrix.col + 1
    weights = convert_weights(
        matrix.data != 0 if selection.weight is None else matrix.data,
        lambda index: f"{file}, entry ({rows[index]}, {columns[index]})",
    )
    selected: slice | np.ndarray = slice(None)
    if symmetry != "general" and not (directed or options.bipartite):
        # Keep each undirected edge once. SciPy appends the mirror images of the stored entries.
        selected = rows >= columns if layout == "array" else slice(entry_count)
    return (rows[selected], columns[selected], weights[selected]), matrix.shape


def _read_normalized_text(file: InputFile) -> bytes:
    """Return the text of a file in the subset of the format that SciPy parses correctly.

    SciPy crashes on a zero byte or on an unterminated last line, rejects comments between entries,
    and truncates a value at a decimal comma or, in an integer matrix, at a decimal point.
    """
    blocks: list[bytes] = []
    for chunk in read_chunks(ByteRange(file)):
        chunk.validate_text(require_utf8=False)
        data = chunk.data
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not blocks:
            if not (banner := _BANNER.match(data)):
                raise InputError(f"{file} is not a Matrix Market file, unlike the first input file")
            blocks.append(b"%%MatrixMarket" + _INTEGER_FIELD.sub(b"real", banner[1].lower()))
            data = data[banner.end() :]
        if b"%" in data or b"#" in data:
            data = _COMMENT.sub(b"", data)
        blocks.append(data.replace(b",", b"."))
    return b"".join([*blocks, b"\n"])
