"""Kernel source text, resolved so that cache keys cover every file a kernel is compiled from."""

import hashlib
import re
from functools import cache
from importlib import import_module
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[2]

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
# Only module-level imports can supply a kernel's callees and constants. Parsing with `ast` would
# add tens of milliseconds to every command.
_IMPORT = re.compile(rb"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def read_kernel_source(file: str) -> str:
    """Return a CUDA file with its includes expanded, so that CuPy's cache key covers headers.

    Including a Python file inserts the result of that module's `generate_cuda_header()`.
    """
    if file.endswith(".py"):
        module_name = file.removesuffix(".py").replace("/", ".")
        return import_module(f"hpcembed.{module_name}").generate_cuda_header()
    text = (PACKAGE_DIRECTORY / file).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: read_kernel_source(match[1]), text)


@cache
def hash_module_sources(path: Path, module_name: str) -> str:
    """Hash a Python module and every module of its source tree that it imports, transitively."""
    root = path.parents[module_name.count(".")]
    visited, pending = {path}, [path]
    while pending:
        imported = _scan_module(pending.pop(), root)[1] - visited
        visited |= imported
        pending += imported
    digests = sorted(_scan_module(source, root)[0] for source in visited)
    return hashlib.sha256(b"".join(digests)).hexdigest()


@cache
def _scan_module(path: Path, root: Path) -> tuple[bytes, frozenset[Path]]:
    """Return the digest of a module and the files under `root` that it imports."""
    source = path.read_bytes()
    candidates = set()
    for package, names in _IMPORT.findall(source):
        stem = root.joinpath(*package.decode().split("."))
        candidates.add(stem)
        if stem.is_dir():  # the names may be modules
            names = re.findall(r"[\w.]+", names.decode())
            candidates.update(stem.joinpath(*name.split(".")) for name in names)
    files = (Path(f"{stem}.py") for stem in candidates - {root})
    return hashlib.sha256(source).digest(), frozenset(filter(Path.is_file, files))
