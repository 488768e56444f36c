"""The named arguments of the graph and subsampling kernels."""

from typing import Annotated, NamedTuple

import numpy as np

from hpcembed.runtime.compilation.codegen import (
    format_argument_struct,
)
from hpcembed.runtime.devices.base import Array


class Adjacency(NamedTuple):
    """A graph in compressed sparse row (CSR) form."""

    # The arcs that leave node i are offsets[i] to offsets[i + 1].
    offsets: Annotated[Array, "const int64*"]
    neighbours: Annotated[Array, "const int*"]  # the target of each arc, ascending for each node
    # The exclusive prefix sum of the arc weights. It is empty if the graph is unweighted.
    cumulative_weights: Annotated[Array, "const double*"]


class SubsampleInput(NamedTuple):
    """Blocks of tokens, and the values that determine which tokens subsampling keeps."""

    tokens: Array  # int32
    block_bounds: Array  # int64 (blocks, 2): the start and stop of each block in `tokens`
    keep_thresholds: Array  # uint32, by vocabulary row
    rng_key: int


ADJACENCY_DTYPES = Adjacency(offsets=np.int64, neighbours=np.int32, cumulative_weights=np.float64)


def generate_cuda_header() -> str:
    """Return the CUDA declarations of `Adjacency`."""
    return format_argument_struct(Adjacency, "ADJACENCY")
