"""The provenance of a result: the version, command, devices and inputs that produced it."""

from __future__ import annotations

import platform
import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import hpcembed
from hpcembed.runtime.slurm.jobs import get_job_id

if TYPE_CHECKING:  # importing these would slow --help
    from hpcembed.runtime.devices.base import Device
    from hpcembed.runtime.distributed.mpi import Communicator

type Provenance = dict[str, str | list[str]]

# Set by the CLI. A user's script is recorded without its arguments, which may contain secrets.
command_line: list[str] = []


def collect_provenance(device: Device, communicator: Communicator) -> Provenance:
    """Collective. Return the root rank's provenance, with the devices of all ranks."""
    command = command_line or ["python", *filter(None, sys.argv[:1])]
    provenance: Provenance = {
        "version": hpcembed.__version__,
        "command": _escape_surrogates(shlex.join(command)),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    if job_id := get_job_id():
        provenance["slurm_job"] = job_id
    devices = communicator.allgather(f"{device.name} on {platform.node()}")
    return communicator.bcast_from_root(lambda: provenance) | {"devices": devices}


def describe_file(path: Path) -> str:
    """Return the absolute path and the size of an input file."""
    return _escape_surrogates(f"{path.absolute()} ({path.stat().st_size:,} bytes)")


def _escape_surrogates(text: str) -> str:
    """Make `text` storable: HDF5 strings must be UTF-8, but file names need not be."""
    return text.encode(errors="backslashreplace").decode()
