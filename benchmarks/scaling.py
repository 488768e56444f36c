"""Scaling with the rank count and the input size. These suites launch their ranks with mpiexec."""

from pathlib import Path

from benchmarks.config import BenchmarkConfig
from benchmarks.job import JobSpec, launch_job
from benchmarks.report import print_header, print_row
from benchmarks.synthetic import write_renamed_copies
from benchmarks.words import decompress_corpus
from hpcembed.runtime.devices.memory import format_bytes

WORD_MODELS = ("cbow", "skipgram")
DENSE_BYTES_PER_KEY = 2 * 128 * 4  # two float32 tables of the default dimension
BYTES_PER_ENCODED_WORD = 4
STREAMING_MEMORY_LIMIT = 300 * 10**6


def benchmark_communication_volume(config: BenchmarkConfig) -> None:
    """Compare the bytes that word2vec sends with those of a dense allreduce in every round."""
    print_header(
        "Communication volume with a million distinct words on 8 ranks",
        "model",
        "vocabulary",
        "words",
        "rounds per epoch",
        "MB per rank per epoch",
        "dense float32 allreduce, MB",
        "ratio",
    )
    with decompress_corpus(config) as corpus_path:
        paths = write_renamed_copies(corpus_path, 16)
        for model in filter(config.is_selected, WORD_MODELS):
            spec = JobSpec("word2vec", paths, {"model": model})
            result = launch_job(spec, rank_count=8, device=config.device.kind)
            dense_bytes = result.rounds_per_epoch * result.key_count * DENSE_BYTES_PER_KEY
            print_row(
                model,
                f"{result.key_count:,}",
                f"{result.occurrence_count:,}",
                result.rounds_per_epoch,
                f"{result.bytes_per_iteration / 1e6:,.0f}",
                f"{dense_bytes / 1e6:,.0f}",
                f"{dense_bytes / result.bytes_per_iteration:.1f}",
            )


def benchmark_strong_scaling(config: BenchmarkConfig) -> None:
    """Print the parallel efficiency of each rank count, relative to the first."""
    print_header(
        "Strong scaling on single-threaded CPU ranks",
        "model",
        "ranks",
        "training, s",
        "efficiency",
        "merging, s",
        "communication, s",
        "peak memory per rank",
    )
    with decompress_corpus(config) as corpus_path:
        specs = {
            "skip-gram": JobSpec("word2vec", [corpus_path], {"model": "skipgram", "epochs": 2}),
            "skip-gram, 3 x": JobSpec(
                "word2vec", [corpus_path] * 3, {"model": "skipgram", "epochs": 1, "min_count": 15}
            ),
            "trees": JobSpec("trees", (10**7, 28), {"max_depth": 8, "rounds": 10}),
        }
        for name in filter(config.is_selected, specs):
            baseline_core_seconds = None
            for rank_count in config.rank_counts:
                result = launch_job(specs[name], rank_count, device="cpu", threads=1)
                core_seconds = rank_count * result.training_seconds
                baseline_core_seconds = baseline_core_seconds or core_seconds
                print_row(
                    name,
                    rank_count,
                    f"{result.training_seconds:.2f}",
                    f"{baseline_core_seconds / core_seconds:.0%}",
                    f"{result.phase_seconds.get('merge', 0):.2f}",
                    f"{result.phase_seconds.get('exchange', 0):.2f}",
                    format_bytes(result.peak_host_bytes),
                )


def benchmark_streaming(config: BenchmarkConfig) -> None:
    """Compare word2vec on a resident corpus and on one that exceeds `max_memory`."""
    print_header(
        "Resident and streamed text",
        "model",
        "encoded text",
        "max_memory",
        "million words/s",
        "peak GPU memory",
        "loss",
    )
    epochs = 2
    with decompress_corpus(config) as corpus_path:
        spec = JobSpec("word2vec", [corpus_path] * 20, {"epochs": epochs, "min_count": 100})
        for model in filter(config.is_selected, WORD_MODELS):
            for max_memory in (None, STREAMING_MEMORY_LIMIT):
                result = launch_job(
                    spec, model=model, max_memory=max_memory, device=config.device.kind
                )
                throughput = epochs * result.occurrence_count / result.training_seconds
                print_row(
                    model,
                    format_bytes(BYTES_PER_ENCODED_WORD * result.occurrence_count),
                    format_bytes(max_memory) if max_memory else "unlimited",
                    f"{throughput / 1e6:.1f}",
                    format_bytes(result.peak_gpu_bytes),
                    f"{result.final_loss:.4f}",
                )


def benchmark_peak_memory(config: BenchmarkConfig) -> None:
    """Print the peak memory per rank for each rank count."""
    print_header("Peak memory per rank", "model", "ranks", "host", "GPU", "training, s")
    line_options = {"order": 2, "shard_tables": True, "samples": 2 * 10**7, "epochs": 1, "hops": 1}
    with decompress_corpus(config) as corpus_path:
        specs = {
            "CBOW": JobSpec("word2vec", [corpus_path] * 20, {"epochs": 1, "min_count": 100}),
            "LINE, sharded": JobSpec("line", (4 * 10**6, 10**7), line_options),
            "trees": JobSpec("trees", (10**7, 28), {"max_depth": 8, "rounds": 2}),
        }
        for name in filter(config.is_selected, specs):
            for rank_count in config.rank_counts:
                result = launch_job(specs[name], rank_count, device=config.device.kind)
                print_row(
                    name,
                    rank_count,
                    format_bytes(result.peak_host_bytes),
                    format_bytes(result.peak_gpu_bytes),
                    f"{result.training_seconds:.2f}",
                )


def make_input_size_specs(corpus_path: Path) -> dict[str, JobSpec]:
    specs = {}
    for copy_count in (1, 10, 150):
        options = {"min_count": 5 * copy_count, "epochs": 2}  # the vocabulary stays the same
        name = f"CBOW, {copy_count} x wiki-schools"
        specs[name] = JobSpec("word2vec", [corpus_path] * copy_count, options)
    for node_count in (10**6, 10**7):
        options = {"order": 2, "samples": 250 * node_count}
        name = f"LINE, {node_count:,} nodes"
        specs[name] = JobSpec("line", (node_count, 12 * node_count), options)
    for row_count in (10**7, 10**8):
        options = {"max_depth": 8, "rounds": 100}
        specs[f"trees, {row_count:,} x 28"] = JobSpec("trees", (row_count, 28), options)
    return specs


def benchmark_input_sizes(config: BenchmarkConfig) -> None:
    """Print the time and peak memory of one rank for inputs of increasing size."""
    print_header(
        "Input size on one rank",
        "input",
        "preparation, s",
        "training, s",
        "peak host memory",
        "peak GPU memory",
        "loss",
    )
    with decompress_corpus(config) as corpus_path:
        specs = make_input_size_specs(corpus_path)
        for name in filter(config.is_selected, specs):
            result = launch_job(specs[name], device=config.device.kind)
            preparation_seconds = sum(result.phase_seconds.values()) - result.training_seconds
            print_row(
                name,
                f"{preparation_seconds:.2f}",
                f"{result.training_seconds:.2f}",
                format_bytes(result.peak_host_bytes),
                format_bytes(result.peak_gpu_bytes),
                f"{result.final_loss:.4f}",
            )
