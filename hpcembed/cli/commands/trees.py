"""The commands that train boosted trees and predict with them."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from hpcembed.cli.app import OutputOption, app
from hpcembed.cli.flags import add_option_flags
from hpcembed.readers.options import TableOptions
from hpcembed.trees.options import TreeOptions

TablesArgument = Annotated[
    list[str], typer.Argument(help="CSV, Parquet, HDF5, NPY or LIBSVM files, globs or directories.")
]


@app.command("boost")
@add_option_flags(TreeOptions)
def train_trees(
    tables: TablesArgument,
    output: OutputOption,
    target: Annotated[
        list[str] | None,
        typer.Option(
            help="Column to predict, by name or index: 0 is the first and -1 the last. Can be "
            "repeated for regression."
        ),
    ] = None,
    weight: Annotated[str | None, typer.Option(help="Column of sample weights.")] = None,
    group: Annotated[str | None, typer.Option(help="Column of query IDs, for ranking.")] = None,
    offset: Annotated[
        str | None,
        typer.Option(help="Column to add to the margin, such as the logarithm of an exposure."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="Column to exclude. Can be repeated.")
    ] = None,
    categorical: Annotated[
        list[str] | None,
        typer.Option(help="Numeric column to treat as categorical. Can be repeated."),
    ] = None,
    valid: Annotated[
        list[str] | None,
        typer.Option(help="Validation table to evaluate after each round. Can be repeated."),
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Train gradient-boosted trees on a table."""
    from hpcembed.cli.job import run_training_job
    from hpcembed.readers.tables.target_columns import select_targets
    from hpcembed.runtime.distributed.mpi import Communicator, MpiComm
    from hpcembed.trees.training.inputs import TableSource
    from hpcembed.trees.training.trainer import train_model

    validation_tables = valid or []
    training_source = TableSource(tables, select_targets(target or []), weight, group, offset)
    validation_sources = [training_source._replace(data=table) for table in validation_tables]
    tree_options = TreeOptions(**options)

    def train_and_save(comm: MpiComm, checkpoint: Path) -> dict[str, Any]:
        model = train_model(
            training_source,
            replace(tree_options, checkpoint=checkpoint),
            comm,
            validation_sources,
            ignore or (),
            categorical or (),
        )
        Communicator(comm).bcast_from_root(lambda: model.save(output))
        return model.params

    run_training_job(train_and_save, tree_options, [*tables, *validation_tables], output)


@app.command("predict")
@add_option_flags(TableOptions)
def predict_tables(
    model: Annotated[Path, typer.Argument(help="Model file written by boost.")],
    tables: TablesArgument,
    output: OutputOption,
    score: Annotated[
        bool, typer.Option("--score", help="Also print metrics against the target column.")
    ] = False,
    offset: Annotated[
        str | None,
        typer.Option(
            help="Name of the offset column, or a constant such as 0, for a model that was trained "
            "with an offset. By default, the column that it was trained with."
        ),
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Write a prediction for each row of a table to a .h5, .csv or .parquet file."""
    from hpcembed.cli.job import open_job
    from hpcembed.storage.streams import is_stream
    from hpcembed.trees.prediction import predict_files

    with open_job([str(model), *tables], output, is_hdf5_output=False) as (comm, communicator):
        scores = predict_files(model, tables, output, score, TableOptions(**options), comm, offset)
        if scores and communicator.is_root:
            summary = ", ".join(f"{name} {value:.5g}" for name, value in scores.items())
            print(summary, file=sys.stderr if is_stream(output) else sys.stdout)
