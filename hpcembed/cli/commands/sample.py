"""The `sample` command."""

from typing import Annotated, Any

import typer

from hpcembed.cli.app import OutputOption, app
from hpcembed.cli.flags import add_option_flags
from hpcembed.readers.options import UTF_8
from hpcembed.runtime.errors import InputError
from hpcembed.sampling.options import LineSampleOptions, SampleOptions


@app.command("sample")
@add_option_flags(SampleOptions)
def draw_sample(
    output: OutputOption,
    count: Annotated[str, typer.Option(help="Sample size, such as 1000, 1e9 or 2**20.")],
    files: Annotated[
        list[str] | None, typer.Argument(help="Files, globs or directories to sample lines from.")
    ] = None,
    population: Annotated[
        str | None,
        typer.Option(help="Instead of lines, sample indices below this value into an HDF5 file."),
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option(
            help="Whether the first line of each file is a header. By default, it is in .csv and "
            ".tsv files."
        ),
    ] = None,
    encoding: Annotated[
        str, typer.Option(help="Encoding of the files, to convert the sampled lines to UTF-8.")
    ] = UTF_8,
    *,
    options: dict[str, Any],
) -> None:
    """Sample indices or lines of files without replacement, preserving their order."""
    from hpcembed.cli.job import open_job

    inputs = files or []
    if bool(inputs) == (population is not None):
        raise InputError("specify either files to sample lines from or --population, but not both")
    with open_job(inputs, output, is_hdf5_output=not inputs) as (comm, _):
        if population is None:
            from hpcembed.sampling.lines import sample_lines

            del options["dtype"]  # applies only to indices
            line_options = LineSampleOptions(encoding=encoding, **options)
            sample_lines(inputs, count, output, header, line_options, comm)
        else:
            from hpcembed.sampling.indices import sample

            sample(population, count, output=output, comm=comm, **options)
