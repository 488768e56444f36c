"""Outputs that must be appended to rather than replaced: open descriptors, pipes and devices."""

import os
from pathlib import Path
from typing import BinaryIO

from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import FilePath

_MAX_LINK_DEPTH = 40  # as in Linux


def is_stream(path: FilePath) -> bool:
    """Return whether `path` is a pipe, a character device or a name such as /dev/stdout."""
    path = Path(path)
    return path.is_fifo() or path.is_char_device() or _find_descriptor(path) is not None


def open_stream(path: FilePath) -> BinaryIO:
    """Open a stream for writing after whatever it has already received."""
    descriptor = _find_descriptor(Path(path))
    try:
        # Reopening a descriptor's file would not advance the offset that its other writers use.
        return Path(path).open("ab") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _find_descriptor(path: Path) -> int | None:
    """Return the descriptor of this process that `path` links to, if any."""
    descriptor_directory = Path("/proc/self/fd").resolve()
    for _ in range(_MAX_LINK_DEPTH):
        if path.name.isdecimal() and path.parent.resolve() == descriptor_directory:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
