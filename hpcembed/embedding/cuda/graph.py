"""The CUDA implementation of `GraphKernels`."""

from hpcembed.embedding.sources.structs import Adjacency
from hpcembed.runtime.compilation.cuda_kernel import Kernel
from hpcembed.runtime.devices.base import Array

_SOURCE_FILE = "embedding/cuda/graph.cu"
_EDGE_THREADS_PER_BLOCK = 256
_WALK_THREADS_PER_BLOCK = 64


def sample_edges(
    endpoints: Array,
    alias_table: Array,
    directed: bool,
    adjacency: Adjacency,
    hops: int,
    rng_key: int,
    samples: Array,
) -> None:
    Kernel(_SOURCE_FILE, "sample_edges", _EDGE_THREADS_PER_BLOCK).launch_threads(
        len(samples),
        endpoints,
        len(endpoints),
        _to_null_if_empty(alias_table),
        int(directed),
        *map(_to_null_if_empty, adjacency),
        hops,
        rng_key,
        samples,
        len(samples),
    )


def generate_walks(
    adjacency: Adjacency,
    start_nodes: Array,
    p: float,
    q: float,
    keep_thresholds: Array,
    rng_key: int,
    walks: Array,
) -> None:
    walk_length = walks.shape[1] - 1
    Kernel(_SOURCE_FILE, "generate_walks", _WALK_THREADS_PER_BLOCK).launch_threads(
        len(walks),
        *map(_to_null_if_empty, adjacency),
        start_nodes,
        p,
        q,
        _to_null_if_empty(keep_thresholds),
        rng_key,
        walks,
        len(walks),
        walk_length,
    )


def _to_null_if_empty(array: Array) -> Array | None:
    return array if array.size else None
