"""A self-test of the kernels, the reductions and the use of CUDA contexts."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcembed.embedding.estimators.line import Line
from hpcembed.embedding.estimators.node2vec import Node2Vec
from hpcembed.embedding.estimators.word2vec import Word2Vec
from hpcembed.embedding.stores.delta_records import (
    STATISTIC_COUNT,
    add_records,
    convert_to_bfloat16,
    make_record_dtype,
    sum_records,
)
from hpcembed.embedding.vectors import Vectors
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Device, to_host
from hpcembed.runtime.devices.driver import has_context, list_gpus
from hpcembed.runtime.devices.paging import PageLoader
from hpcembed.sampling.indices import sample
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.training.inputs import TableSource
from hpcembed.trees.training.trainer import train_model

log = logging.getLogger("hpcembed")

_CLUSTER_COUNT = 8
_KEYS_PER_CLUSTER = 12
_SAMPLE_POPULATION = 10**12


def run_self_test(context: ExecutionContext) -> dict[str, str]:
    """Collective. Return the message of each test that fails on this rank, by test name."""
    failures = {} if _verify_reductions(context) else {"allreduce": "incorrect sum"}
    original_level = log.level
    log.setLevel(logging.WARNING)
    for name, test in _make_kernel_tests(context).items():
        try:
            if not test():
                failures[name] = "incorrect result"
        except Exception as error:  # the other tests and ranks must still report
            failures[name] = f"{type(error).__name__}: {error}"
    log.setLevel(original_level)
    if context.device.uuid and (other_gpus := _find_other_contexts(context.device)):
        failures["contexts"] = f"it also has a context on GPU {', '.join(other_gpus)}"
    return failures


def _make_kernel_tests(context: ExecutionContext) -> dict[str, Callable[[], bool]]:
    """Return single-rank tests, each of which solves a problem with a known answer."""
    options: dict[str, Any] = {"device": context.device.kind, "threads": context.device.threads}
    # The keys of each sentence, and so the endpoints of each edge, are in one cluster.
    rng = np.random.default_rng(0)
    clusters = rng.integers(_CLUSTER_COUNT, size=(3000, 1))
    offsets = rng.integers(_KEYS_PER_CLUSTER, size=(3000, 8))
    sentences = (clusters * _KEYS_PER_CLUSTER + offsets).astype(str)
    edges = sentences[:, :2]
    return {
        "word2vec": lambda: _verify_clusters(Word2Vec(sample=0, **options).fit(sentences.tolist())),
        "line": lambda: _verify_clusters(Line(samples=200_000, **options).fit(edges)),
        "node2vec": lambda: _verify_clusters(Node2Vec(walks=4, **options).fit(edges)),
        "boost": lambda: _verify_step_function_fit(TreeOptions(rounds=20, **options), context),
        "streaming": lambda: _verify_page_loader(context.device),
        "sample": lambda: _verify_uniform_sample(
            to_host(sample(_SAMPLE_POPULATION, 100_000, seed=0, **options))
        ),
    }


def _find_other_contexts(device: Device) -> list[str]:
    """Return the UUIDs of the GPUs, other than `device`, on which this process has a context."""
    gpus = enumerate(list_gpus())
    return [gpu.uuid for index, gpu in gpus if gpu.uuid != device.uuid and has_context(index)]


def _verify_page_loader(device: Device) -> bool:
    """Return whether worker threads copy pages to `device` correctly."""
    first_page, second_page = np.arange(1000).reshape(2, 500)
    pages = PageLoader([np.concatenate([first_page, second_page])], [0, 500, 1000], device)
    is_first_equal = np.array_equal(to_host(pages[0][0]), first_page)
    return is_first_equal and np.array_equal(to_host(pages[1][0]), second_page)


def _verify_reductions(context: ExecutionContext) -> bool:
    """Collective. Return whether sums of integers and of delta records are correct."""
    arrays, communicator = context.device.arrays, context.communicator
    row_count, dim = 1000, 16
    integers = arrays.arange(row_count) * (communicator.rank + 1)
    context.collectives.allreduce_sum(integers)
    expected_integers = arrays.arange(row_count) * sum(range(1, communicator.size + 1))

    records = arrays.ones((row_count, STATISTIC_COUNT + dim // 2), np.float32)
    deltas = arrays.full((row_count, dim), communicator.is_root, np.float32)
    records[:, STATISTIC_COUNT:] = convert_to_bfloat16(deltas).view(np.float32)
    totals = sum_records(
        context.collectives.reduce_scatter_records(records, make_record_dtype(dim), add_records)
    )
    return bool(
        (integers == expected_integers).all()
        and (totals.work == communicator.size).all()
        and (totals.deltas == 1).all()
    )


def _verify_clusters(vectors: Vectors) -> bool:
    """Return whether every key's nearest neighbour is in the same cluster."""
    neighbours, _ = vectors.neighbours(vectors.keys, 1)
    clusters = vectors.keys.astype(int) // _KEYS_PER_CLUSTER
    return np.array_equal(clusters, neighbours[:, 0].astype(int) // _KEYS_PER_CLUSTER)


def _verify_step_function_fit(options: TreeOptions, context: ExecutionContext) -> bool:
    """Return whether boosted trees fit a sum of two step functions."""
    features = np.random.default_rng(0).integers(10, size=(5000, 4)).astype(np.float32)
    target = (features[:, 0] > 4) * 2.0 - (features[:, 3] > 1)
    model = train_model(TableSource(features, target), options, estimator_type="regression")
    margins = model.predict_margins(features, context.device)
    return np.allclose(to_host(model.objective.compute_predictions(margins)), target, atol=0.01)


def _verify_uniform_sample(indices: np.ndarray) -> bool:
    """Return whether `indices` increase strictly and are close to the uniform quantiles."""
    expected_quantiles = (np.arange(len(indices)) + 0.5) / len(indices)
    max_deviation = abs(indices / _SAMPLE_POPULATION - expected_quantiles).max()
    return bool((np.diff(indices) > 0).all() and max_deviation < 0.01)
