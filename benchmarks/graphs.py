"""LINE and node2vec: node classification against gensim, and speed on large graphs."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

import hpcembed
from benchmarks.config import BenchmarkConfig
from benchmarks.report import format_scores, print_header, print_row
from benchmarks.synthetic import make_power_law_edges
from benchmarks.words import EmbeddingRun, time_gensim, time_hpcembed
from hpcembed.embedding.training.trainer import SAMPLING_STREAM, TrainingSchedule
from hpcembed.runtime.context import open_context
from hpcembed.runtime.devices.base import to_host
from hpcembed.runtime.options import validate_options
from hpcembed.storage.metadata import RunMetadata

LABELLED_GRAPHS = ("blogcatalog", "ppi", "cora")
LARGE_NODE_COUNT = 8_000_000
LARGE_EDGE_COUNT = 100_000_000
LARGE_SAMPLE_COUNT = 2_000_000_000


class F1Scores(NamedTuple):
    """Node classification scores, in percent."""

    micro: float
    macro: float


def compute_f1_scores(
    vectors: hpcembed.Vectors, graph: str, config: BenchmarkConfig, normalize: bool = True
) -> F1Scores:
    scores = hpcembed.evaluate(
        vectors,
        labels=config.find_file(f"{graph}/labels.txt.gz"),
        normalize=normalize,
        threads=config.device.threads,
    )["labels"]
    return F1Scores(100 * scores["micro_f1"], 100 * scores["macro_f1"])


def denormalize_vectors(vectors: hpcembed.Vectors) -> hpcembed.Vectors:
    """Return `vectors` with both halves of a LINE embedding scaled back to their trained norms."""
    scales = 1
    if vectors.lengths is not None:
        scales = vectors.lengths.repeat(vectors.params["dim"] // 2, axis=1)
    return hpcembed.Vectors(vectors.keys, vectors.vectors * scales, vectors.counts)


def write_walks(estimator: hpcembed.Node2Vec, edges_path: Path, file: IO[str]) -> None:
    """Write the walks of all epochs of `estimator` as text, one walk per line."""
    options = validate_options(estimator)
    with open_context(options, None) as context:
        metadata = RunMetadata.from_options(options, context)
        setup = estimator._prepare_training(edges_path, context, metadata, options)
        schedule = TrainingSchedule.from_options(options, setup)
        tokens = np.append(setup.vocabulary.keys, "\n")  # index -1 ends a walk
        for round_index in range(schedule.epochs * schedule.rounds_per_epoch):
            epoch, start, stop = schedule.get_round_span(round_index)
            rng_key = schedule.derive_rng_key(SAMPLING_STREAM, epoch)
            walks = setup.examples.draw_examples(rng_key, start, stop)
            file.write(" ".join(tokens[to_host(walks)]))
    file.flush()


def run_hpcembed(
    estimator_class: type, edges_path: Path, seed: int, config: BenchmarkConfig
) -> EmbeddingRun:
    return time_hpcembed(estimator_class(seed=seed, device=config.device.kind), edges_path, config)


def run_gensim(edges_path: Path, seed: int, config: BenchmarkConfig) -> EmbeddingRun:
    """Train gensim for one epoch on the walks that node2vec generates in all its epochs."""
    estimator = hpcembed.Node2Vec(seed=seed, device=config.device.kind)
    with tempfile.NamedTemporaryFile("w") as file:
        write_walks(estimator, edges_path, file)
        return time_gensim(
            file.name,
            epochs=1,
            config=config,
            sg=1,
            vector_size=estimator.dim,
            window=estimator.window,
            negative=estimator.negative,
            sample=0,
            min_count=1,
            seed=seed,
        )


def benchmark_node_classification(config: BenchmarkConfig) -> None:
    """Print the F1 scores and training time of LINE, node2vec and gensim on each graph."""
    print_header(
        "Node classification, micro / macro F1",
        "graph",
        "model or library",
        "normalised vectors",
        "unnormalised vectors",
        "training, s",
    )
    models = (
        ("LINE", partial(run_hpcembed, hpcembed.Line), config.seed_count),
        ("node2vec", partial(run_hpcembed, hpcembed.Node2Vec), config.seed_count),
        ("gensim", run_gensim, config.gensim_seed_count),
    )
    for graph in LABELLED_GRAPHS:
        edges_path = config.find_file(f"{graph}/edges.txt.gz")
        for model, run_model, seed_count in models:
            runs = [run_model(edges_path, seed, config) for seed in range(seed_count)]
            if not runs:
                continue
            normalized_scores = [compute_f1_scores(run.vectors, graph, config) for run in runs]
            unnormalized_scores = [
                compute_f1_scores(denormalize_vectors(run.vectors), graph, config, normalize=False)
                for run in runs
            ]
            print_row(
                graph,
                model,
                format_scores(normalized_scores),
                format_scores(unnormalized_scores),
                f"{np.median([run.training_seconds for run in runs]):.2f}",
            )


def benchmark_large_graph(config: BenchmarkConfig) -> None:
    """Print the throughput of second-order LINE on a synthetic power-law graph."""
    print_header(
        f"Second-order LINE, {LARGE_NODE_COUNT:,} nodes, {LARGE_EDGE_COUNT:,} edges",
        "hops",
        "million samples/s",
        "sampling, s",
        "training, s",
        "end-to-end, s",
        "loss",
    )
    edges = make_power_law_edges(LARGE_NODE_COUNT, LARGE_EDGE_COUNT, config.device)
    estimator = hpcembed.Line(order=2, samples=LARGE_SAMPLE_COUNT, device=config.device.kind)
    replace(estimator, samples=1000).fit(edges[:1000])  # exclude compilation from the times
    vectors, total_seconds = config.time_call(estimator.fit, edges)
    seconds, losses = vectors.history.seconds, vectors.history.loss
    throughput = LARGE_SAMPLE_COUNT / (seconds["sample"] + seconds["train"])
    print_row(
        vectors.params["hops"],
        f"{throughput / 1e6:.0f}",
        f"{seconds['sample']:.2f}",
        f"{seconds['train']:.2f}",
        f"{total_seconds:.2f}",
        f"{losses[0]:.3f} to {losses[-1]:.3f}",
    )


def benchmark_walks(config: BenchmarkConfig) -> None:
    """Print the time that node2vec takes to generate walks and to train, for several p and q."""
    node_count = LARGE_NODE_COUNT // 8
    edge_count = LARGE_EDGE_COUNT // 8
    title = f"node2vec, {node_count:,} nodes, {edge_count:,} edges, one epoch"
    print_header(title, "p, q", "walk generation, s", "training, s", "million steps/s")
    edges = make_power_law_edges(node_count, edge_count, config.device)
    for p, q in ((1, 1), (1, 0.5), (0.25, 4), (4, 0.25)):
        estimator = hpcembed.Node2Vec(p=p, q=q, epochs=1, device=config.device.kind)
        # Exclude compilation from the times.
        replace(estimator, walks=1).fit(edges[: edge_count // 100])
        seconds = estimator.fit(edges).history.seconds
        step_count = node_count * estimator.walks * estimator.walk_length
        throughput = step_count / (seconds["sample"] + seconds["train"])
        print_row(
            f"{p}, {q}",
            f"{seconds['sample']:.2f}",
            f"{seconds['train']:.2f}",
            f"{throughput / 1e6:.0f}",
        )
