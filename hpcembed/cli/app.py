"""The Typer application, and the parameter types that several commands use.

Commands import their dependencies when they run, so that `--help` loads no numerical library.
"""

from pathlib import Path
from typing import Annotated

import typer

import hpcembed
from hpcembed.runtime.errors import InputError

app = typer.Typer(
    help="Word vectors, graph vectors, boosted trees and samples on GPUs and CPUs. Run it "
    "directly, or under mpirun or srun.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _parse_output(text: str) -> Path:
    from hpcembed.storage.atomic import parse_output_path

    try:
        return parse_output_path("/dev/stdout" if text == "-" else text)
    except InputError as error:
        raise typer.BadParameter(str(error)) from error


OutputOption = Annotated[
    Path,
    typer.Option("--output", "-o", help="File to write.", parser=_parse_output, metavar="PATH"),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hpcembed {hpcembed.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass
