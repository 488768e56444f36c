"""The valid files that the fuzzer mutates. All of them are generated here."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse

import hpcembed
from hpcembed.embedding.sources import corpus_cache
from support.category_tables import make_category_table
from support.interrupts import interrupt_after_rounds

ROW_COUNT = 60
KEY_COUNT = 12
DIM = 4
COMMON_OPTIONS = {"device": "cpu", "threads": 1}
_TREE_OPTIONS = {"rounds": 3, "max_depth": 3, "min_child_weight": 0, **COMMON_OPTIONS}
_EMBEDDING_OPTIONS = {"dim": DIM, "epochs": 3, **COMMON_OPTIONS}


def fit_trees(directory, checkpoint):
    estimator = hpcembed.BoostedTreesClassifier(valid_fraction=0.2, **_TREE_OPTIONS)
    estimator.set_params(checkpoint=checkpoint, checkpoint_every=0)
    return estimator.fit(directory / "table.csv", "label")


def fit_automatic_trees(directory, checkpoint):
    """Train or resume on automatic settings. The callback bounds a mutated number of rounds."""
    estimator = hpcembed.BoostedTreesRegressor(category_pairs=True, **COMMON_OPTIONS)
    estimator.set_params(checkpoint=checkpoint, checkpoint_every=0)
    return estimator.fit(directory / "categories.csv", "y", callbacks=lambda r: r.round >= 4)


def fit_words(directory, checkpoint):
    options = {"min_count": 1, "sample": 0, "checkpoint_every": 0, **_EMBEDDING_OPTIONS}
    return hpcembed.Word2Vec(checkpoint=checkpoint, **options).fit(directory / "corpus.txt")


def fit_nodes(directory, checkpoint):
    options = {"samples": 900, "hold_out": 0.2, "checkpoint_every": 0, **_EMBEDDING_OPTIONS}
    return hpcembed.Line(checkpoint=checkpoint, **options).fit(directory / "edges.txt")


def write_inputs(directory):
    """Write every file that a target in `targets.py` names."""
    rng = np.random.default_rng(0)
    for name, text in _make_texts(rng).items():
        (directory / name).write_text(text, encoding="utf-8")
    frame, target = make_category_table("regression", 600)
    frame.assign(y=target).to_csv(directory / "categories.csv", index=False)
    _write_binary_tables(directory, rng)
    _write_results(directory)


def _make_texts(rng):
    def format_rows(template):
        return "".join(template.format(**row) + "\n" for row in rows)

    rows = [
        {
            "a": a + 1,
            "b": (a + 1 + step) % KEY_COUNT + 1,
            "x": rng.normal(),
            "y": a % 3 + rng.random(),
            "day": index % 28 + 1,
            "hour": index % 24,
            "epoch": 2_000_000_000 + index,
            "label": ("low", "mid", "high")[a % 3],
            "city": ("Oslo", "Köln", "São Paulo", "", "None")[step],
        }
        for index in range(ROW_COUNT)
        for a, step in [(index % KEY_COUNT, index // KEY_COUNT)]
    ]
    banner = "%%MatrixMarket matrix"
    size = f"{KEY_COUNT} {KEY_COUNT} {ROW_COUNT}\n"
    return {
        "table.csv": "key,x,city,date,epoch,label,y\n"
        + format_rows('{a},{x:.3f},"{city}",2024-01-{day:02},{epoch},{label},{y:.3f}'),
        "table.tsv": format_rows("{a}\t{x:.3e}\t{city}\t{day}/02/2024 {hour}:30\t{y:.3f}"),
        "export.csv": "Report\n\ntime;date;stamp;amount;flag;y\n"
        + format_rows(
            "{hour:02}.00.00;{day:02}.03.2024;2024-05-{day:02}T{hour:02}:00:00+02:00;"
            "{a}.{day:03},5;true;{b}"
        ),
        "groups.csv": "query,weight,x,y\n" + format_rows("{a},{b},{x:.3f},{day}"),
        "table.libsvm": format_rows("{y:.3f} {a}:{x:.3f} 20:{b}"),
        "ranking.libsvm": format_rows("{a} qid:{day} 1:{x:.3f} 3:{b} # comment"),
        "edges.txt": "# comment\n" + format_rows("{a} {b}"),
        "edges.csv": "source,target,weight\n" + format_rows('{a},"{b}",{day}.5'),
        "ratings.csv": "user,item,rating\n" + format_rows("{a},{b},{day}"),
        "konect.tsv": "% bip weighted\n" + format_rows("{a}\t{b}\t{day}"),
        "networkx.txt": format_rows("{a} {b} {{'weight': {day}}}"),
        "real.mtx": f"{banner} coordinate real general\n%comment\n{size}"
        + format_rows("{a} {b} {day}.5"),
        "pattern.mtx": f"{banner} coordinate pattern symmetric\n{size}" + format_rows("{a} {b}"),
        "dense.mtx": f"{banner} array integer general\n6 10\n" + format_rows("{day}"),
        "corpus.txt": format_rows("The {a} and {b}, {label} {city}. {a} {b}"),
        "vocabulary.txt": "".join(f"{key} {20 - key}\n" for key in range(1, KEY_COUNT + 1)),
        "analogies.txt": ": section\n" + format_rows("{a} {b} {day} {hour}"),
        "pairs.tsv": "word 1\tword 2\tscore\n" + format_rows("{a}\t{b}\t{y:.2f}"),
        "labels.txt": "".join(f"{key} c{key % 2} d{key % 3}\n" for key in range(1, KEY_COUNT + 1)),
        "boost.toml": 'target = "y"\nmax-depth = 2\nlearning_rate = 0.5\nignore = ["label"]\n'
        'monotone = "x=1"\nmetric = ["rmse"]\nvalid_fraction = 0.2\nheader = true\nseed = 1\n'
        'encoding = "utf-8"\nmax_memory = "1G"\nsubsample = 0.9\nmax_bins = 16\nl2 = 1.0\n',
        "line.toml": 'order = 2\ncolumns = "0,1"\nweighted = false\nnegative = 2\nhops = 2\n'
        'hold_out = 0.2\nnoise_exponent = 0.5\ndelimiter = "space"\nlearning_rate = 0.02\n',
    }


def _write_binary_tables(directory, rng):
    matrix = rng.integers(KEY_COUNT, size=(ROW_COUNT, 3)).astype(np.float32)
    columns = {"a": matrix[:, 0].astype(int), "b": matrix[:, 1].astype(int), "y": matrix[:, 2]}
    np.save(directory / "table.npy", matrix)
    np.savez_compressed(directory / "table.npz", **columns)
    cities = np.array(["Oslo", "Köln", "Rome"], object)[columns["a"] % 3]
    with h5py.File(directory / "table.h5", "w") as file:
        file.update(columns)
        file.create_dataset("city", data=cities, dtype=h5py.string_dtype())
    dates = columns["b"].astype("datetime64[D]")
    table = pa.table(columns | {"city": pa.array(cities).dictionary_encode(), "date": dates})
    pyarrow.parquet.write_table(table, directory / "table.parquet", 25, compression="none")


def _write_results(directory):
    words = fit_words(directory, directory / "words.checkpoint.h5")
    words.save(directory / "words.h5")
    words.export(directory / "words.vec")
    words.export(directory / "words.bin")
    (directory / "glove.txt").write_bytes((directory / "words.vec").read_bytes().split(b"\n", 1)[1])
    fit_nodes(directory, directory / "nodes.checkpoint.h5").save(directory / "nodes.h5")
    bipartite = hpcembed.Line(samples=900, bipartite=True, **_EMBEDDING_OPTIONS)
    bipartite.fit(directory / "ratings.csv").save(directory / "bipartite.h5")
    with pytest.MonkeyPatch.context() as patch, interrupt_after_rounds(1):
        patch.setattr(corpus_cache, "_FREE_MEMORY_DIVISOR", 2**62)
        fit_words(directory, directory / "run.h5")

    table = directory / "table.csv"
    fit_trees(directory, directory / "trees.checkpoint.h5").save(directory / "multiclass.h5")
    embed = {"key": directory / "nodes.h5", "city": directory / "words.h5"}
    regressor = hpcembed.BoostedTreesRegressor
    model = regressor(embed=embed, quantile=0.8, max_leaves=5, **_TREE_OPTIONS)
    model.fit(table, "y", ignore=["label"]).save(directory / "embedded.h5")
    model = regressor(objective="poisson", gamma=0.1, **_TREE_OPTIONS)
    model.fit(table, "y", categorical=["key"], ignore=["label"]).save(directory / "poisson.h5")
    model = regressor(objective="huber", **_TREE_OPTIONS)
    model.fit(table, ["y", "key"], offset="x", ignore=["label"]).save(directory / "huber.h5")
    model = regressor(quantile=[0.1, 0.9], interaction_constraints=[["key", "x"]], **_TREE_OPTIONS)
    model.fit(table, "y", ignore=["label"]).save(directory / "quantiles.h5")
    model = regressor(objective="tweedie", min_child_samples=3, **_TREE_OPTIONS)
    model.fit(table, "y", offset="x", ignore=["label"]).save(directory / "tweedie.h5")
    model = fit_automatic_trees(directory, directory / "finished.checkpoint.h5")
    assert any(encoder.keys is not None for encoder in model.forest_.encoders), "no pair encoder"
    model.save(directory / "pairs.h5")
    with interrupt_after_rounds(2):
        fit_automatic_trees(directory, directory / "pairs.checkpoint.h5")
    model = regressor(method="exact", **_TREE_OPTIONS)
    model.fit(directory / "table.libsvm").save(directory / "sparse.h5")
    rows = np.arange(ROW_COUNT)
    matrix = scipy.sparse.csr_array((rows % 3.0, (rows, rows % 4)))  # stores zeros
    regressor(**_TREE_OPTIONS).fit(matrix, rows % 3).save(directory / "stored-zeros.h5")
    hpcembed.sample(1000, 20, output=directory / "sample.h5", seed=0, **COMMON_OPTIONS)
