"""The fuzz targets: a valid file, the ways to mutate it, and the commands that read it."""

import lzma
import re
import shutil
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import scipy.sparse
import typer

import hpcembed
from support.fuzzing import inputs, mutations


class Target(NamedTuple):
    file_name: str
    format: str  # "text", "binary", "hdf5", or "result" for an HDF5 file with checksums
    # A command line, in which FILE is the mutated file, or a function of (directory, FILE).
    commands: list[str | Callable]


def predict_in_python(directory, path):
    model = hpcembed.load(path)
    if hasattr(model, "predict"):
        model.importances("cover")
        tables = {"sparse": "table.libsvm", "pairs": "categories.csv"}
        table = tables.get(path.name.partition(".")[0], "table.csv")
        predictions = getattr(model, "predict_proba", model.predict)(directory / table)
        assert np.isfinite(predictions).all(), "predictions are not finite"


def predict_sparse_matrix(_, path):
    model = hpcembed.load(path)
    if hasattr(model, "predict"):
        for matrix in (scipy.sparse.eye_array(4, format="csr"), np.ones((1, 4))):
            assert np.isfinite(model.predict(matrix)).all(), "predictions are not finite"


def query_in_python(_, path):
    vectors = hpcembed.Vectors.load(path)
    assert np.isfinite(vectors.vectors).all(), "vectors are not finite"
    similarities = vectors.neighbours(vectors.keys[:3], 3)[1]
    assert np.isfinite(similarities).all(), "similarities are not finite"


def resume_with_spill_file(directory, path):
    inputs.fit_words(directory, shutil.copy(directory / "run.h5", path.parent))


_PLACEHOLDER = re.compile("FILE|DIR|OUT")
_CPU = "--device cpu --threads 1"
_BOOST = f"boost -o OUT/model.h5 --rounds 2 {_CPU}"
_WORD2VEC = f"word2vec -o OUT/w.h5 --dim {inputs.DIM} --epochs 1 --min-count 1 --sample 0 {_CPU}"
_LINE = f"line -o OUT/n.h5 --dim {inputs.DIM} --epochs 1 --samples 300 {_CPU}"
_NODE2VEC = f"node2vec -o OUT/n.h5 --dim {inputs.DIM} --epochs 1 --walks 1 --q 2 {_CPU}"
_PREDICT = f"predict -o OUT/predictions.h5 {_CPU}"
_EVALUATE = f"evaluate --splits 1 {_CPU}"
_SAMPLE = f"sample FILE -o OUT/lines.txt --count 3 --seed 0 {_CPU}"
_INSPECT = ["inspect FILE", "inspect FILE --json"]
_USE_VECTORS = [
    query_in_python,
    "export FILE -o OUT/vectors.vec",
    "export FILE -o OUT/vectors.parquet",
    f"{_BOOST} DIR/table.csv --target y --embed key=FILE",
]
_USE_WORDS = [
    *_USE_VECTORS,
    "similar FILE 1 2",
    f"{_EVALUATE} FILE --analogies DIR/analogies.txt --pairs DIR/pairs.tsv",
    f"{_WORD2VEC} DIR/corpus.txt --init FILE",
]


def _make_model_target(file_name, table, *init_flags):
    commands = [
        predict_in_python,
        *_INSPECT,
        f"{_PREDICT} FILE DIR/{table}" + " --score" * table.endswith(".csv"),
        "export FILE -o OUT/model.json",
        f"{_BOOST} DIR/{table} --init FILE {' '.join(init_flags)}",
    ]
    return Target(file_name, "result", commands)


def _make_table_target(file_name, format, flags="", *other_commands):
    commands = [f"{_BOOST} FILE {flags}", f"{_PREDICT} OUT/model.h5 FILE", *other_commands]
    return Target(file_name, format, commands)


def _make_graph_target(file_name, *other_commands):
    return Target(file_name, "text", [f"{_LINE} FILE", f"{_NODE2VEC} FILE", *other_commands])


_TARGET_LIST = [
    _make_model_target("multiclass.h5", "table.csv", "--target label"),
    _make_model_target("embedded.h5", "table.csv", "--target y --ignore label"),
    _make_model_target("poisson.h5", "table.csv", "--target y --ignore label"),
    _make_model_target("huber.h5", "table.csv", "--target y --target key --offset x"),
    _make_model_target("quantiles.h5", "table.csv", "--target y --ignore label"),
    _make_model_target("tweedie.h5", "table.csv", "--target y --offset x --ignore label"),
    _make_model_target("pairs.h5", "categories.csv", "--target y"),
    _make_model_target("sparse.h5", "table.libsvm", "--method exact"),
    Target("stored-zeros.h5", "result", [predict_sparse_matrix, "export FILE -o OUT/model.json"]),
    Target(
        "words.h5",
        "result",
        [*_USE_WORDS, *_INSPECT, f"{_WORD2VEC} DIR/corpus.txt --vocabulary FILE --hs"],
    ),
    Target(
        "nodes.h5",
        "result",
        [
            *_USE_VECTORS,
            f"{_EVALUATE} FILE --labels DIR/labels.txt --graph DIR/edges.txt",
            f"{_LINE} DIR/edges.txt --init FILE --hold-out 0.2",
        ],
    ),
    Target(
        "bipartite.h5",
        "result",
        [
            *_USE_VECTORS[:-1],
            f"{_LINE} DIR/ratings.csv --init FILE",
            f"{_EVALUATE} FILE --links DIR/ratings.csv",
            f"{_BOOST} DIR/ratings.csv --target rating --embed item=FILE",
        ],
    ),
    Target("sample.h5", "result", [lambda _, path: hpcembed.load(path), *_INSPECT]),
    Target("predictions.h5", "result", _INSPECT),
    Target("trees.checkpoint.h5", "result", [*_INSPECT, predict_in_python, inputs.fit_trees]),
    Target(
        "pairs.checkpoint.h5", "result", [*_INSPECT, predict_in_python, inputs.fit_automatic_trees]
    ),
    Target("words.checkpoint.h5", "result", [*_INSPECT, inputs.fit_words]),
    Target("nodes.checkpoint.h5", "result", [*_INSPECT, inputs.fit_nodes]),
    Target("run.spill-0-of-1.h5", "result", [resume_with_spill_file]),
    Target("words.vec", "text", _USE_WORDS),
    Target("words.bin", "binary", _USE_WORDS),
    Target("glove.txt", "text", _USE_VECTORS),
    _make_table_target(
        "table.csv",
        "text",
        "--target label",
        f"{_PREDICT} DIR/embedded.h5 FILE --score",
        f"{_BOOST} DIR/table.csv --target y --valid FILE",
        _SAMPLE,
    ),
    _make_table_target("table.tsv", "text", "--target -1"),
    _make_table_target("export.csv", "text", "--target y"),
    _make_table_target(
        "groups.csv",
        "text",
        "--target y --weight weight",
        f"{_BOOST} FILE --target y --group query",
    ),
    _make_table_target("table.libsvm", "text", "--method exact", f"{_PREDICT} DIR/sparse.h5 FILE"),
    _make_table_target("ranking.libsvm", "text", "--method exact"),
    _make_table_target("table.npy", "binary", "--target -1", f"{_LINE} FILE"),
    _make_table_target("table.npz", "binary", "--target y"),
    _make_table_target("table.h5", "hdf5", "--target y", f"{_LINE} FILE --columns a,b"),
    _make_table_target("table.parquet", "binary", "--target y", f"{_LINE} FILE --columns a,b"),
    _make_graph_target("edges.txt", f"{_EVALUATE} DIR/nodes.h5 --links FILE"),
    _make_graph_target("edges.csv", f"{_LINE} FILE --directed --hold-out 0.2"),
    *map(_make_graph_target, ["ratings.csv", "konect.tsv", "networkx.txt"]),
    *map(_make_graph_target, ["real.mtx", "pattern.mtx", "dense.mtx"]),
    Target("corpus.txt", "text", [f"{_WORD2VEC} FILE", f"{_WORD2VEC} FILE --normalize", _SAMPLE]),
    Target("vocabulary.txt", "text", [f"{_WORD2VEC} DIR/corpus.txt --vocabulary FILE"]),
    Target("analogies.txt", "text", [f"{_EVALUATE} DIR/words.h5 --analogies FILE"]),
    Target("pairs.tsv", "text", [f"{_EVALUATE} DIR/words.h5 --pairs FILE"]),
    Target("labels.txt", "text", [f"{_EVALUATE} DIR/nodes.h5 --labels FILE"]),
    # The flags override every option that names an output or that sets the amount of work.
    Target("boost.toml", "text", [f"{_BOOST} DIR/table.csv --config FILE"]),
    Target("line.toml", "text", [f"{_LINE} DIR/edges.txt --config FILE"]),
]
TARGETS = {target.file_name: target for target in _TARGET_LIST}


def write_valid_files(directory):
    inputs.write_inputs(directory)
    command = f"{_PREDICT} DIR/multiclass.h5 DIR/table.csv"
    run_command(command, directory, directory / "predictions.h5")


def write_mutated_file(target, directory, output_directory, rng):
    """Write a mutated copy of the target's file, and return its path."""
    path = Path(shutil.copy(directory / target.file_name, output_directory))
    mutation_count = rng.choice([1, 1, 1, 2, 4])
    if target.format == "result" and rng.random() < 0.95:
        mutations.delete_checksums(path)
    if target.format in ("result", "hdf5") and rng.random() < 0.7:
        for _ in range(mutation_count):
            mutations.mutate_hdf5(path, rng)
        return path
    mutate = mutations.mutate_text if target.format == "text" else mutations.mutate_bytes
    data = path.read_bytes()
    for _ in range(mutation_count):
        data = mutate(data, rng)
    path.write_bytes(data)
    if target.format != "result" and path.suffix != ".toml" and rng.random() < 0.15:
        path = _compress_file(path, rng.choice([".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip"]))
        if rng.random() < 0.5:
            path.write_bytes(mutations.mutate_bytes(path.read_bytes(), rng))
    return path


def _compress_file(source, suffix):
    path = source.with_name(source.name + suffix)
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(
                zipfile.ZipInfo(source.name), source.read_bytes(), zipfile.ZIP_DEFLATED
            )
    else:
        with lzma.open(path, "w") if suffix == ".xz" else pa.output_stream(path) as stream:
            stream.write(source.read_bytes())
    source.unlink()
    return path


def run_command(command, directory, path):
    """Run one of a target's commands on `path`. Its outputs go to the directory of `path`."""
    if callable(command):
        command(directory, path)
        return
    values = {"FILE": path, "DIR": directory, "OUT": path.parent}
    arguments = [
        _PLACEHOLDER.sub(lambda match: str(values[match[0]]), word) for word in command.split()
    ]
    try:
        _load_cli().main(arguments, prog_name="hpcembed", standalone_mode=False)
    except typer.TyperException as error:  # `main` reports these as an InputError
        raise hpcembed.InputError(error.format_message()) from error
    if arguments[0] == "predict":
        with h5py.File(path.parent / "predictions.h5") as file:
            assert np.isfinite(file["predictions"][...]).all(), "predictions are not finite"


@cache
def _load_cli():
    from hpcembed.cli.app import app
    from hpcembed.cli.commands import embedding, results, sample, trees  # noqa: F401

    return typer.main.get_command(app)
