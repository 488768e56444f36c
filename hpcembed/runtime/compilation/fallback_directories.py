"""Private directories for the kernels that their usual cache directory cannot store."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def iter_fallback_directories() -> Iterator[Path]:
    """Yield the candidates, most durable first. Another user may have created any of them."""
    for parent in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):  # noqa: PTH111
        if Path(parent).is_absolute():  # "~" remains if the user has no home directory
            yield Path(parent, "hpcembed")
    with suppress(FileNotFoundError):  # no temporary directory is writable
        yield Path(tempfile.gettempdir(), f"hpcembed-{os.geteuid()}")


def validate_private_directory(directory: Path) -> None:
    """Raise OSError if another user can write to `directory`, or made it as a symbolic link."""
    status = directory.stat()
    is_owned = status.st_uid == directory.lstat().st_uid == os.geteuid()
    if not is_owned or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"another user can write to {directory}")
