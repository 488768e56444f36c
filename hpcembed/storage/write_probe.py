"""A test of whether the ranks can write one file together in a directory."""

import uuid
from pathlib import Path

import numpy as np

from hpcembed.runtime.checksums import BLOCK_BYTES
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.training.history import History
from hpcembed.storage.atomic import check_output
from hpcembed.storage.parallel_writer import open_parallel_writer, require_shared_directory
from hpcembed.storage.results import Result

_ROWS_PER_RANK = BLOCK_BYTES // 8 + 1  # every rank writes a block, and no range is page-aligned


def check_parallel_write(directory: Path, context: ExecutionContext) -> None:
    """Collective. Write, verify and delete a file of 4 MiB per rank in `directory`.

    A failure raises the same InputError or OSError on all ranks.
    """
    communicator = context.communicator
    path = communicator.bcast_from_root(lambda: directory / f".hpcembed-{uuid.uuid4().hex[:8]}.h5")
    communicator.bcast_from_root(lambda: check_output(path))
    require_shared_directory(path, communicator)
    layouts = {"indices": ((communicator.size * _ROWS_PER_RANK,), "i8")}
    result = Result("probe", {}, {}, History())
    start_row = communicator.rank * _ROWS_PER_RANK
    rows = np.arange(start_row, start_row + _ROWS_PER_RANK, dtype="i8")
    with open_parallel_writer(path, layouts, lambda: result, context) as writer:
        writer.write("indices", [(start_row, rows)])
    communicator.bcast_from_root(path.unlink)
