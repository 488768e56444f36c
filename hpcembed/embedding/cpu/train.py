"""`TrainKernels` on the CPU, where a worker is a thread."""

import numba
import numpy as np

from hpcembed.embedding.cpu.targets import TrainParams
from hpcembed.embedding.cpu.train_edges import train_edges
from hpcembed.embedding.cpu.train_windows import WindowParams, train_windows
from hpcembed.embedding.training.model import EmbeddingModel
from hpcembed.embedding.training.structs import LearningRateRange

# Empty arrays replace None, so that one compiled signature serves all models.
_EMPTY_ALIAS_TABLE = np.empty((0, 2), np.uint32)
_EMPTY_HUFFMAN_PATHS = np.empty((0, 2), np.int32)


def compute_max_workers(model: EmbeddingModel) -> int:
    return min(numba.get_num_threads(), model.max_stable_workers)


def train_batch(
    model: EmbeddingModel,
    examples: np.ndarray,
    worker_count: int,
    rng_key: int,
    learning_rates: LearningRateRange,
    loss_totals: np.ndarray,
) -> None:
    params = TrainParams(
        tables=model.tables,
        context_offset=model.context_offset,
        damping_thresholds=model.damping_thresholds,
        alias_table=_EMPTY_ALIAS_TABLE if model.alias_table is None else model.alias_table,
        negative_count=model.negative_count,
        worker_count=worker_count,
        rng_key=rng_key,
        start_rate=learning_rates.start,
        stop_rate=learning_rates.stop,
    )
    # Per-worker accumulators avoid false sharing and lost updates.
    work = np.zeros((worker_count, 0 if model.work is None else len(model.work)), np.float32)
    loss_sums = np.zeros(worker_count)
    pair_counts = np.zeros(worker_count)
    if model.architecture == "edges":
        train_edges(params, examples, work, loss_sums, pair_counts)
    else:
        paths = _EMPTY_HUFFMAN_PATHS if model.huffman_paths is None else model.huffman_paths
        window_params = WindowParams(model.architecture == "cbow", model.window, paths)
        train_windows(params, window_params, examples, work, loss_sums, pair_counts)
    loss_totals["loss_sum"] += loss_sums.sum()
    loss_totals["pair_count"] += pair_counts.sum()
    if model.work is not None:
        model.work += work.sum(axis=0)
