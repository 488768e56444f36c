"""The commands that accept result files of several kinds: `inspect` and `export`."""

import json
import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from hpcembed.cli.app import JsonOption, OutputOption, app

log = logging.getLogger("hpcembed")


@app.command("inspect")
def inspect_file(
    file: Annotated[
        Path, typer.Argument(help="Result file or checkpoint, or the output of a running job.")
    ],
    as_json: JsonOption = False,
    plot: Annotated[
        Path | None, typer.Option(help="Also write a plot to this .png, .svg or .pdf file.")
    ] = None,
) -> None:
    """Show a file's options, provenance, shapes, progress, losses, timings and importances."""
    from hpcembed.inspection.plots import write_plot
    from hpcembed.inspection.report import format_report
    from hpcembed.inspection.summary import inspect

    summary = inspect(file)
    if plot:
        write_plot(summary, plot)
        log.info("wrote %s", plot)
    print(json.dumps(summary, indent=2) if as_json else format_report(summary))


@app.command("export")
def export_model(
    file: Annotated[Path, typer.Argument(help="File of vectors or of trees.")],
    output: OutputOption,
    format: Annotated[
        Literal["text", "binary", "parquet", "projector"] | None,
        typer.Option(
            help="Format for vectors. By default, the output's suffix selects it: .txt or .vec, "
            ".bin, .parquet, .tsv."
        ),
    ] = None,
) -> None:
    """Export vectors for word2vec, Parquet or TensorBoard's projector, or trees as XGBoost JSON."""
    from hpcembed.embedding.formats.export import get_output_paths, resolve_format
    from hpcembed.loading import read_model
    from hpcembed.storage.atomic import check_output
    from hpcembed.trees.formats.xgboost import export_xgboost
    from hpcembed.trees.model.boosted_model import BoostedModel

    model = read_model(file)
    if isinstance(model, BoostedModel):
        check_output(output, [file])
        written_paths = [export_xgboost(model, output)]
    else:
        for path in get_output_paths(output, resolve_format(output, format)):
            check_output(path, [file], allow_stream=True)
        written_paths = model.export(output, format)
    log.info("wrote %s", " and ".join(map(str, written_paths)))
