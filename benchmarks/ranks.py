"""The quality of every embedding model on the launched MPI ranks, or on emulated ranks."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import hpcembed
from benchmarks.config import BenchmarkConfig
from benchmarks.emulation import fit_emulated
from benchmarks.graphs import compute_f1_scores
from benchmarks.report import format_scores, print_header, print_row
from benchmarks.words import MODELS, compute_analogy_accuracy, decompress_corpus
from hpcembed.runtime.distributed.mpi import Communicator, MpiComm, init_world


class EmbeddingCase(NamedTuple):
    """An estimator factory, its input, and the function that scores its vectors."""

    name: str
    make_estimator: Callable[..., Any]
    input_path: Path
    compute_scores: Callable[[hpcembed.Vectors], Sequence[float]]


def generate_cases(corpus_path: Path, config: BenchmarkConfig) -> Iterator[EmbeddingCase]:
    make_word_case = partial(
        EmbeddingCase,
        input_path=corpus_path,
        compute_scores=lambda vectors: [compute_analogy_accuracy(vectors, config)],
    )
    make_graph_case = partial(
        EmbeddingCase,
        input_path=config.find_file("blogcatalog/edges.txt.gz"),
        compute_scores=lambda vectors: compute_f1_scores(vectors, "blogcatalog", config),
    )
    for suffix, subsampling in (("", {}), (", sample 1e-3", {"sample": 1e-3})):
        for model, options in MODELS.items():
            make_estimator = partial(hpcembed.Word2Vec, **options, **subsampling)
            yield make_word_case(model + suffix, make_estimator)
        yield make_graph_case("node2vec" + suffix, partial(hpcembed.Node2Vec, **subsampling))
    for order in ("both", 1, 2):
        yield make_graph_case(f"LINE, order {order}", partial(hpcembed.Line, order=order))
        if not config.emulated_rank_count:
            make_estimator = partial(hpcembed.Line, order=order, shard_tables=True)
            yield make_graph_case(f"LINE, order {order}, sharded", make_estimator)


def run_case(
    case: EmbeddingCase, output_path: Path, comm: MpiComm, config: BenchmarkConfig
) -> None:
    """Collective. Fit `case` with each seed, and print its scores and mean fit time."""
    communicator = Communicator(comm)
    local_vectors = []
    start_time = time.perf_counter()
    for seed in range(config.seed_count):
        estimator = case.make_estimator(
            seed=seed, device=config.device.kind, merge=config.merge_rule
        )
        if config.emulated_rank_count:
            vectors = fit_emulated(estimator, case.input_path, config.emulated_rank_count)
        else:
            vectors = estimator.fit(case.input_path, comm, output_path)
        if seed % communicator.size == communicator.rank:  # scoring is distributed round-robin
            local_vectors.append(vectors)
    seconds = (time.perf_counter() - start_time) / config.seed_count
    gathered_scores = communicator.gather(list(map(case.compute_scores, local_vectors)))
    if communicator.is_root:
        scores_by_seed = [scores for rank_scores in gathered_scores for scores in rank_scores]
        rounds_per_epoch = vectors.params["rounds_per_epoch"]
        print_row(case.name, rounds_per_epoch, format_scores(scores_by_seed), f"{seconds:.1f}")


def benchmark_distributed_quality(config: BenchmarkConfig) -> None:
    """Collective. Print the quality of each embedding model."""
    comm = init_world()
    communicator = Communicator(comm)
    if communicator.is_root:
        title = f"{communicator.size} ranks"
        if config.emulated_rank_count:
            title = f"{config.emulated_rank_count} emulated ranks"
        print_header(
            f"{title}, merged by {config.merge_rule}",
            "model",
            "rounds per epoch",
            "accuracy, or micro / macro F1",
            "fit time, s",
        )
    with decompress_corpus(config) if communicator.is_root else nullcontext() as local_path:
        corpus_path = communicator.bcast_from_root(lambda: local_path)
        for case in generate_cases(corpus_path, config):
            if config.is_selected(case.name):
                run_case(case, corpus_path.with_name("vectors.h5"), comm, config)
