"""Synthetic datasets with a known structure, and helpers that check what a model learned."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
# One name per layout that `write_binary_table` supports.
BINARY_TABLE_FILE_NAMES = [
    "table.parquet",
    "columns.h5",
    "records.h5",
    "records.npy",
    "columns.npz",
]
_INTRA_COMMUNITY_PROBABILITY = 0.95


def make_topic_sentences(
    sentence_count=4000, topic_count=10, words_per_topic=20, sentence_length=12, seed=0
):
    """Return sentences that each use the words of one topic. Words are named TOPIC_INDEX."""
    rng = np.random.default_rng(seed)
    return [
        [f"{topic}_{word}" for word in rng.integers(words_per_topic, size=sentence_length)]
        for topic in rng.integers(topic_count, size=sentence_count)
    ]


def write_sentences(path, sentences):
    path.write_text("".join(" ".join(words) + "\n" for words in sentences), encoding="utf-8")
    return path


def make_community_edges(community_count=8, community_size=30, degree=10, seed=0):
    """Return edges that mostly stay within a community. Nodes are named COMMUNITY_INDEX."""
    rng = np.random.default_rng(seed)
    edges = []
    for community, node, _ in np.ndindex(community_count, community_size, degree // 2):
        is_internal = rng.random() < _INTRA_COMMUNITY_PROBABILITY
        target_community = community if is_internal else rng.integers(community_count)
        edges.append((f"{community}_{node}", f"{target_community}_{rng.integers(community_size)}"))
    return edges


def make_sink_edges():
    """Return directed community edges, and the half of the nodes that have no outgoing edge."""
    edges = [edge for edge in make_community_edges(4, 30, 20) if int(edge[0].split("_")[1]) >= 15]
    return edges, {target for _, target in edges} - {source for source, _ in edges}


def make_bipartite_edges(community_count=4, node_count=80, degree=8, seed=0):
    """Return (user, item) rows. Both have the IDs below `node_count`, in different communities.

    User u is in community `u % community_count`, and item i in `i * community_count // node_count`.
    """
    users = np.arange(node_count).repeat(degree)
    community_size = node_count // community_count
    offsets = np.random.default_rng(seed).integers(community_size, size=len(users))
    return np.stack([users, users % community_count * community_size + offsets], axis=1)


def compute_community_accuracy(vectors, keys):
    """Return the fraction of `keys` whose nearest neighbour among them is in their community."""
    keys = sorted(keys)
    normalized = vectors[keys] / np.linalg.norm(vectors[keys], axis=1, keepdims=True)
    communities = np.array([key.split("_")[0] for key in keys])
    nearest = (normalized @ normalized.T - 2 * np.eye(len(keys))).argmax(axis=1)
    return (communities[nearest] == communities).mean()


def compute_topic_purity(vectors):
    """Return the fraction of keys whose three nearest neighbours all have the key's topic."""
    normalized = vectors.vectors / np.linalg.norm(vectors.vectors, axis=1, keepdims=True)
    topics = np.array([key.split("_")[0] for key in vectors.keys])
    neighbours = np.argsort(-normalized @ normalized.T, axis=1)[:, 1:4]
    return (topics[neighbours] == topics[:, None]).all(axis=1).mean()


def compute_alias_probabilities(alias_table):
    """Return the probability that an alias table samples each of its rows."""
    acceptance_probabilities = alias_table[:, 0] / 2**32
    aliased_mass = np.bincount(alias_table[:, 1], 1 - acceptance_probabilities, len(alias_table))
    return (acceptance_probabilities + aliased_mass) / len(alias_table)


def make_random_vectors(key_count=300, dim=12, seed=0, keys=None):
    import hpcembed

    keys = np.array(keys or [f"w{row}" for row in range(key_count)], object)
    vectors = np.random.default_rng(seed).normal(size=(len(keys), dim)).astype(np.float32)
    return hpcembed.Vectors(keys, vectors, np.arange(len(keys), 0, -1))


def import_gensim_models():
    """Return `gensim.models`, or skip the test if gensim is not installed."""
    return pytest.importorskip("gensim.models", reason="run .ci/install_gensim")


def convert_to_gensim(vectors):
    keyed_vectors = import_gensim_models().KeyedVectors(vectors.vectors.shape[1])
    keyed_vectors.add_vectors(vectors.keys.tolist(), vectors.vectors)
    return keyed_vectors


def make_table(
    objective, row_count=3000, feature_count=6, missing_fraction=0.0, level_count=None, seed=0
):
    """Return features and a nonlinear target for `objective`.

    If `level_count` is set, each feature is quantized to that number of distinct values.
    """
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, feature_count)).astype(np.float32)
    if level_count:
        levels = np.floor(features.clip(-2, 1.99) * level_count / 4)
        features = (levels * 4 / level_count).astype(np.float32)
    signal = features[:, 0] * features[:, -1] + np.sin(2 * features[:, feature_count // 2])
    is_missing = rng.random(features.shape) < missing_fraction
    signal = signal + is_missing[:, 0] - is_missing[:, -1] + 0.3 * rng.normal(size=row_count)
    features[is_missing] = np.nan
    targets = {
        "regression": signal.astype(np.float32),
        "absolute": signal,
        "quantile": signal,
        "poisson": rng.poisson(np.exp(signal.clip(-3, 3))),
        "ranking": np.digitize(signal, [0, 0.7, 1.5]),
        "binary": (signal > 0.3).astype(int),
        "multiclass": np.digitize(signal, [-1, 0, 0.7]),
    }
    return features, targets[objective]


def make_mixed_table(objective, row_count=3000):
    """Return a data frame and a target.

    Columns `a`, `b` and `c` are numeric. `town` has 300 categories and `floor` has 5.
    """
    import pandas

    features, target = make_table(objective, row_count, feature_count=5, missing_fraction=0.1)
    frame = pandas.DataFrame(features[:, :3], columns=["a", "b", "c"])
    town_ids = np.random.default_rng(0).permutation(300)
    towns = pandas.qcut(features[:, 4], 300, labels=[f"town {town_id}" for town_id in town_ids])
    floors = pandas.qcut(features[:, 3], 5, labels=[40, 1, 33, 2, -7])
    return frame.assign(town=towns.as_unordered(), floor=floors.as_unordered()), target


def write_csv_table(path, features, target):
    """Write columns x0, x1, ... and y. A missing value is an empty field."""
    lines = [",".join([*(f"x{index}" for index in range(features.shape[1])), "y"])]
    lines += [
        ",".join([*("" if np.isnan(value) else str(value) for value in row), str(label)])
        for row, label in zip(features, target, strict=True)
    ]
    path.write_text("\n".join(lines) + "\n")
    return path


def write_binary_table(frame, path):
    """Write `frame` in the layout that the file name, one of BINARY_TABLE_FILE_NAMES, selects."""
    import h5py

    columns = {
        name: np.array([text.encode() for text in column] if column.dtype.kind == "O" else column)
        for name, column in frame.items()
    }
    records = np.rec.fromarrays(columns.values(), names=list(columns))
    if path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=150)
    elif path.suffix == ".npy":
        np.save(path, records)
    elif path.suffix == ".npz":
        np.savez(path, **columns)
    else:
        with h5py.File(path, "w") as file:
            file.update(columns if path.stem == "columns" else {"table": records})
    return path


def convert_to_csr(features):
    """Return a sparse matrix that stores every value except NaN."""
    import scipy.sparse

    rows, columns = np.nonzero(~np.isnan(features))
    return scipy.sparse.csr_array((features[rows, columns], (rows, columns)), features.shape)


def make_tree_estimator(objective, **options):
    """Return the classifier or regressor that `objective` requires."""
    import hpcembed

    if objective in ("binary", "multiclass"):
        return hpcembed.BoostedTreesClassifier(objective=objective, **options)
    return hpcembed.BoostedTreesRegressor(objective=objective, **options)


def compute_predictions(model, features):
    """Return predictions in the form that `hpcembed predict` writes."""
    if not hasattr(model, "classes_"):
        return model.predict(features)
    probabilities = model.predict_proba(features)
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def assert_models_bitwise_equal(actual, expected):
    assert actual.objective.intercept.tobytes() == expected.objective.intercept.tobytes()
    assert actual.trees.starts.tolist() == expected.trees.starts.tolist()
    assert actual.trees.category_codes.tolist() == expected.trees.category_codes.tolist()
    for name, column in actual.trees.nodes.items():
        assert column.tobytes() == expected.trees.nodes[name].tobytes(), name


@contextmanager
def limit_gpu_memory(device, byte_count):
    """Make CuPy fail if new allocations exceed `byte_count`. On the CPU, do nothing."""
    if device == "cpu":
        yield
        return
    import cupy

    pool = cupy.cuda.MemoryPool()
    pool.set_limit(byte_count)
    with cupy.cuda.using_allocator(pool.malloc):
        yield
