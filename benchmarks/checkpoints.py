"""The size of checkpoints and their fraction of the run time."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import hpcembed
from benchmarks.config import BenchmarkConfig
from benchmarks.graphs import LARGE_EDGE_COUNT, LARGE_NODE_COUNT
from benchmarks.report import print_header, print_row, sum_phase_seconds
from benchmarks.synthetic import make_power_law_edges, make_table
from benchmarks.tree_params import make_classifier
from benchmarks.words import decompress_corpus
from hpcembed.runtime.training.history import History
from hpcembed.storage.checkpoints import MIN_DEFAULT_INTERVAL_SECONDS

# The relative overhead is highest in a run that ends soon after its first checkpoint.
TARGET_SECONDS = 1.4 * MIN_DEFAULT_INTERVAL_SECONDS

# Takes the number of epochs or boosting rounds, and the checkpoint path.
type FitFunction = Callable[[int, Path | None], History]


def calibrate_iteration_count(fit: FitFunction) -> int:
    """Return the number of iterations for which `fit` trains for about `TARGET_SECONDS`."""
    iteration_count = 1
    fit(iteration_count, None)  # exclude compilation from the times
    seconds = 0.0
    while seconds < 1:
        iteration_count *= 2
        seconds = sum_phase_seconds(fit(iteration_count, None), "sample", "train")
    return round(iteration_count * TARGET_SECONDS / seconds)


def print_overhead(name: str, fit: FitFunction, iteration_count: int) -> None:
    """Run `fit` with a checkpoint path, and print the checkpoint's size and time."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "run.h5"
        history = fit(iteration_count, path)
        megabytes = f"{path.stat().st_size / 1e6:,.0f}" if path.exists() else "not written"
    total_seconds = sum(history.seconds.values())
    checkpoint_seconds = history.seconds["checkpoint"]
    print_row(
        name,
        megabytes,
        f"{total_seconds:.1f}",
        f"{checkpoint_seconds:.2f}",
        f"{100 * checkpoint_seconds / total_seconds:.2f}",
    )


def measure_cbow(config: BenchmarkConfig) -> None:
    with decompress_corpus(config) as corpus_path:

        def fit(epochs: int, checkpoint: Path | None) -> History:
            estimator = hpcembed.Word2Vec(
                epochs=epochs, checkpoint=checkpoint, device=config.device.kind
            )
            return estimator.fit(corpus_path).history

        print_overhead("CBOW", fit, calibrate_iteration_count(fit))


def measure_trees(config: BenchmarkConfig) -> None:
    table = make_table(10_000_000, 28, seed=0, device=config.device).copy_to_host()

    def fit(rounds: int, checkpoint: Path | None) -> History:
        model = make_classifier(config.device, rounds, max_depth=8, checkpoint=checkpoint)
        return model.fit(table.features, table.target).history_

    print_overhead("Trees", fit, calibrate_iteration_count(fit))


def measure_line(config: BenchmarkConfig) -> None:
    """Force one checkpoint of the large graph's tables, between two rounds."""
    edges = make_power_law_edges(LARGE_NODE_COUNT, LARGE_EDGE_COUNT, config.device)

    def fit(epochs: int, checkpoint: Path | None) -> History:
        estimator = hpcembed.Line(
            order=2,
            samples=LARGE_EDGE_COUNT,
            epochs=epochs,
            rounds_per_epoch=1,
            checkpoint=checkpoint,
            checkpoint_every=0,
            device=config.device.kind,
        )
        return estimator.fit(edges).history

    print_overhead("LINE, one forced checkpoint", fit, iteration_count=2)


def benchmark_checkpoints(config: BenchmarkConfig) -> None:
    """Print the checkpoint overhead of CBOW and trees at the default interval, and of LINE."""
    print_header("Checkpoints", "run", "MB", "total time, s", "checkpoint time, s", "overhead, %")
    cases = {"CBOW": measure_cbow, "Trees": measure_trees, "LINE": measure_line}
    for name in filter(config.is_selected, cases):
        cases[name](config)
