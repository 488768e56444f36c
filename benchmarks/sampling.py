"""Sampling against CuPy's or NumPy's `choice`, and against filling an array of the same size."""

import numpy as np

import hpcembed
from benchmarks.config import BenchmarkConfig
from benchmarks.report import print_header, print_row

POPULATION = 2**50
REPETITION_COUNT = 7
LOG2_SAMPLE_SIZES = {"cuda": (10, 20, 28), "cpu": (10, 20, 24)}


def benchmark_sampling(config: BenchmarkConfig) -> None:
    """Print the median time of each method for each sample size."""
    device = config.device
    if device.kind == "cuda":
        choice = device.arrays.random.choice
    else:
        choice = np.random.default_rng(0).choice
    methods = {
        "hpcembed": lambda size: hpcembed.sample(POPULATION, size, device=device.kind),
        "choice": lambda size: choice(POPULATION, size, replace=False),
        "choice and sort": lambda size: choice(POPULATION, size, replace=False).sort(),
        "array fill": lambda size: device.arrays.empty(size, np.int64).fill(1),
    }
    print_header("Sampling int64 indices from 2^50, ms", "sample size", *methods)
    for log2_size in LOG2_SAMPLE_SIZES[device.kind]:
        durations = [
            [config.time_call(method, 2**log2_size)[1] for _ in range(REPETITION_COUNT)]
            for method in methods.values()
        ]
        milliseconds = 1000 * np.median(durations, axis=1)
        print_row(f"2^{log2_size}", *(f"{value:.4g}" for value in milliseconds))
