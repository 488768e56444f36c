"""Held-out loss and fit time on public tables, with each library on its own defaults."""

import json
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import Any, NamedTuple

from benchmarks import default_fits
from benchmarks.config import BenchmarkConfig
from benchmarks.datasets import DATASET_LOADERS, Dataset, load_dataset
from benchmarks.quality_report import NO_PAIRS_TABLE, FitRecord, print_summary
from benchmarks.report import print_header, print_row

COMPILATION_SECONDS = 120  # added to the timeout of a warm-up


class Tool(NamedTuple):
    """A library, the options of all its fits, and the additional options of its warm-up."""

    fit: Callable[..., default_fits.PredictFunction]
    options: dict[str, Any]
    warmup_options: dict[str, Any]


# hpcembed's warm-up is a complete fit, because `rounds` would disable its automatic settings and
# leave their kernels uncompiled.
TOOLS = {
    "hpcembed-gpu": Tool(default_fits.fit_hpcembed, {"device": "cuda"}, {}),
    "hpcembed-cpu": Tool(default_fits.fit_hpcembed, {"device": "cpu"}, {}),
    "xgboost": Tool(default_fits.fit_xgboost, {}, {"n_estimators": 2}),
    "lightgbm": Tool(default_fits.fit_lightgbm, {}, {"n_estimators": 2}),
    "catboost": Tool(default_fits.fit_catboost, {}, {"iterations": 2}),
}


def measure_fit(
    tool_name: str,
    options: dict[str, Any],
    training_set: Dataset,
    held_out_set: Dataset,
    thread_count: int,
    timeout_seconds: float,
) -> tuple[float, float]:
    """Return the held-out loss and the fit time. A timeout terminates the calling process."""
    tool = TOOLS[tool_name]
    # A Python handler could not interrupt native code, so SIGALRM keeps its default action.
    signal.setitimer(signal.ITIMER_REAL, timeout_seconds)
    start_time = time.perf_counter()
    try:
        predict = tool.fit(training_set, thread_count, **tool.options, **options)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    fit_seconds = time.perf_counter() - start_time
    return float(held_out_set.compute_loss(predict(held_out_set))), fit_seconds


class Worker:
    """A process that runs the fits of one tool, and is replaced when a fit terminates it."""

    def __init__(self, tool_name: str, config: BenchmarkConfig) -> None:
        self.tool_name = tool_name
        self.config = config
        self.executor = self._create_executor()

    @staticmethod
    def _create_executor() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, get_context("spawn"))  # CUDA and OpenMP are not fork-safe

    def run_fit(
        self, options: dict[str, Any], split: tuple[Dataset, Dataset], timeout_seconds: float
    ) -> tuple[float, float]:
        """Return the result of `measure_fit`, or raise TimeoutError or the error of the fit."""
        arguments = self.tool_name, options, *split, self.config.device.threads, timeout_seconds
        start_time = time.perf_counter()
        try:
            return self.executor.submit(measure_fit, *arguments).result()
        except BrokenProcessPool:
            self.executor = self._create_executor()
            if time.perf_counter() - start_time < timeout_seconds:
                raise
            raise TimeoutError from None

    def measure_table(self, table_name: str, dataset: Dataset) -> Iterator[FitRecord]:
        """Warm up, then yield the record of each split, up to the first that fails."""
        uses_pairs = table_name == "amazon" and self.tool_name.startswith("hpcembed")
        options = {"category_pairs": True} if uses_pairs else {}
        warmup_options = options | TOOLS[self.tool_name].warmup_options
        timeout_seconds = self.config.fit_timeout_seconds
        for index, seed in enumerate(self.config.split_seeds):
            key = table_name, self.tool_name, seed
            split = dataset.split_held_out(seed)
            try:
                if index == 0:
                    self.run_fit(warmup_options, split, timeout_seconds + COMPILATION_SECONDS)
                loss, seconds = self.run_fit(options, split, timeout_seconds)
            except TimeoutError:
                yield FitRecord(*key, failure=f"timeout at {timeout_seconds:g} s")
                return
            except Exception as error:  # the remaining tools and tables must still run
                traceback.print_exception(error)
                yield FitRecord(*key, failure=type(error).__name__)
                return
            yield FitRecord(*key, loss, seconds)


def measure_tables(config: BenchmarkConfig) -> Iterator[FitRecord]:
    """Yield the record of each selected table, tool and split."""
    tool_names = config.tool_names or [
        name for name in TOOLS if name != "hpcembed-gpu" or config.device.kind == "cuda"
    ]
    if unknown_names := set(tool_names) - set(TOOLS):
        raise SystemExit(f"--tools got {sorted(unknown_names)}; choose from {list(TOOLS)}")
    workers = [Worker(name, config) for name in tool_names]
    for dataset_name in filter(config.is_selected, DATASET_LOADERS):
        dataset = load_dataset(dataset_name, config.data_directory)
        for worker in workers:
            yield from worker.measure_table(dataset_name, dataset)
            if dataset_name == "amazon" and worker.tool_name.startswith("hpcembed"):
                yield from worker.measure_table(NO_PAIRS_TABLE, dataset)


def benchmark_default_quality(config: BenchmarkConfig) -> None:
    """Print the result of each fit when it finishes, and then the summary tables."""
    records = []
    if config.results_path and config.results_path.exists():
        lines = config.results_path.read_text().splitlines()
        records = [FitRecord(**json.loads(line)) for line in lines]
    print_header("Trees on default settings", "table", "tool", "split", "loss", "fit time, s")
    for record in measure_tables(config):
        records.append(record)
        values = (
            [record.failure, ""]
            if record.failure
            else [f"{record.loss:.6g}", f"{record.seconds:.2f}"]
        )
        print_row(record.table, record.tool, record.split_seed, *values)
        if config.results_path:
            with config.results_path.open("a") as file:
                print(json.dumps(record._asdict()), file=file)
    print_summary(records)
