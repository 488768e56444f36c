"""The `doctor` command."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from hpcembed.cli.app import JsonOption, app
from hpcembed.cli.flags import add_option_flags
from hpcembed.runtime.options import TransportOptions

OutputDirectoryOption = Annotated[
    Path | None,
    typer.Option(
        help="Where to test parallel writes and locks. By default, the working directory.",
        metavar="PATH",
    ),
]


@app.command("doctor")
@add_option_flags(TransportOptions)
def diagnose_launch(
    output_directory: OutputDirectoryOption = None,
    as_json: JsonOption = False,
    *,
    options: dict[str, Any],
) -> None:
    """Show each rank's hardware, and test MPI, kernels and the file system. Launch it as a job."""
    from hpcembed.doctor.diagnostics import has_failures, run_diagnostics
    from hpcembed.doctor.formatting import format_diagnostics
    from hpcembed.runtime.distributed.mpi import Communicator, init_world

    comm = init_world()
    report = run_diagnostics(TransportOptions(**options), output_directory, comm)
    text = json.dumps(report, indent=2) if as_json else format_diagnostics(report)
    Communicator(comm).bcast_from_root(lambda: print(text, flush=True))
    if has_failures(report):
        raise typer.Exit(1)
