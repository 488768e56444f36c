"""Run one fit in new MPI processes, so that their peak memory is that of the fit."""

import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import hpcembed
from benchmarks.report import sum_phase_seconds
from benchmarks.synthetic import make_power_law_edges, make_table
from hpcembed.runtime.context import open_context
from hpcembed.runtime.devices.base import Device
from hpcembed.runtime.distributed.mpi import Communicator, MpiComm, init_world
from hpcembed.runtime.options import Options

_RESULT_FILE_NAME = "result.json"


class JobSpec(NamedTuple):
    """An algorithm, its input and its estimator options.

    `data` is the corpus paths for word2vec, (node count, edge count) for LINE, and
    (row count, feature count) for trees.
    """

    algorithm: Literal["word2vec", "line", "trees"]
    data: Sequence[Any]
    options: dict[str, Any]


@dataclass(frozen=True)
class JobResult:
    """The measurements of a job. Peak memory is the maximum over its ranks."""

    phase_seconds: dict[str, float]
    training_seconds: float
    bytes_per_iteration: float  # sent by one rank
    final_loss: float
    peak_host_bytes: int
    peak_gpu_bytes: int
    # These are None for trees.
    rounds_per_epoch: int | None
    key_count: int | None
    occurrence_count: int | None


def launch_job(spec: JobSpec, rank_count: int = 1, **extra_options: Any) -> JobResult:
    """Run this module under mpiexec. The options must include `device`."""
    spec = spec._replace(options=spec.options | extra_options)
    with tempfile.TemporaryDirectory() as directory:
        command = ["mpiexec", "--bind-to", "none", "-n", str(rank_count)]
        command += [sys.executable, "-m", __name__, json.dumps(spec, default=str), directory]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        return JobResult(**json.loads((Path(directory) / _RESULT_FILE_NAME).read_text()))


def prepare_word2vec(spec: JobSpec, comm: MpiComm) -> Callable[[], Any]:
    warmup_options = spec.options | {"max_words": 10**5, "min_count": 1}
    hpcembed.Word2Vec(**warmup_options).fit(spec.data[0], comm)
    return partial(hpcembed.Word2Vec(**spec.options).fit, spec.data, comm)


def prepare_line(
    spec: JobSpec, comm: MpiComm, device: Device, directory: Path
) -> Callable[[], Any]:
    node_count, edge_count = spec.data
    edges = make_power_law_edges(node_count, edge_count, device, comm.rank, comm.size)
    output_path = directory / "nodes.h5" if spec.options.get("shard_tables") else None
    hpcembed.Line(**spec.options | {"samples": 1000}).fit(edges[:1000], comm, output_path)
    return partial(hpcembed.Line(**spec.options).fit, edges, comm, output_path)


def prepare_trees(spec: JobSpec, comm: MpiComm, device: Device) -> Callable[[], Any]:
    row_count, feature_count = spec.data
    table = make_table(row_count // comm.size, feature_count, comm.rank, device, held_out_count=0)
    warmup_table = table.take_first_rows(9999)
    warmup_model = hpcembed.BoostedTreesClassifier(**spec.options | {"rounds": 2})
    warmup_model.fit(warmup_table.features, warmup_table.target, comm=comm)
    model = hpcembed.BoostedTreesClassifier(**spec.options)
    return lambda: model.fit(table.features, table.target, comm=comm).forest_


def prepare_fit(spec: JobSpec, comm: MpiComm, device: Device, directory: Path) -> Callable[[], Any]:
    """Collective. Compile the kernels with a small warm-up fit, and return the fit to measure."""
    if spec.algorithm == "word2vec":
        return prepare_word2vec(spec, comm)
    if spec.algorithm == "line":
        return prepare_line(spec, comm, device, directory)
    return prepare_trees(spec, comm, device)


def run_job(spec: JobSpec, directory: Path) -> None:
    """Collective. Run the fit, and write its JobResult into `directory`."""
    comm = init_world()
    communicator = Communicator(comm)
    with open_context(Options(device=spec.options["device"]), comm) as context:
        device = context.device
    fit = prepare_fit(spec, comm, device, directory)
    # CuPy's pool does not shrink during the fit, so its final size is the peak.
    gpu_pool = device.arrays.get_default_memory_pool() if device.kind == "cuda" else None
    if gpu_pool:
        gpu_pool.free_all_blocks()
    model = fit()
    host_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gpu_bytes = gpu_pool.total_bytes() if gpu_pool else 0
    is_embedding = spec.algorithm != "trees"
    result = JobResult(
        phase_seconds=model.history.seconds,
        training_seconds=sum_phase_seconds(model.history, "sample", "train", "merge", "exchange"),
        bytes_per_iteration=model.history.bytes_sent.mean(),
        final_loss=model.history.loss[-1],
        peak_host_bytes=max(communicator.allgather(host_bytes)),
        peak_gpu_bytes=max(communicator.allgather(gpu_bytes)),
        rounds_per_epoch=model.params.get("rounds_per_epoch"),
        key_count=len(model) if is_embedding else None,
        occurrence_count=int(model.counts.sum()) if is_embedding else None,
    )
    if communicator.is_root:
        (directory / _RESULT_FILE_NAME).write_text(json.dumps(asdict(result)))


if __name__ == "__main__":
    run_job(JobSpec(*json.loads(sys.argv[1])), Path(sys.argv[2]))
