"""Sampling of indices, into memory or into a file."""

from dataclasses import replace
from typing import Any, SupportsInt, overload

import numpy as np

from hpcembed.runtime.context import ExecutionContext, open_context, validate_on_all_ranks
from hpcembed.runtime.devices.base import Array, to_host
from hpcembed.runtime.devices.memory import require_memory
from hpcembed.runtime.distributed.mpi import Communicator, MpiComm
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.keywords import check_function_keywords
from hpcembed.runtime.option_values import convert_path
from hpcembed.runtime.options import FilePath, document_options
from hpcembed.sampling.options import SampleOptions, parse_count
from hpcembed.sampling.sampler import SubsetSampler
from hpcembed.sampling.seeds import resolve_seed
from hpcembed.storage.metadata import RunMetadata
from hpcembed.storage.parallel_writer import open_parallel_writer
from hpcembed.storage.results import Result

KIND = "sample"
_INDICES_PER_CHUNK = 1 << 23

type Size = SupportsInt | str


@overload
def sample(
    population: Size, count: Size, *, output: None = None, comm: MpiComm = None, **options: Any
) -> Array: ...
@overload
def sample(
    population: Size, count: Size, *, output: FilePath, comm: MpiComm = None, **options: Any
) -> None: ...
@check_function_keywords(SampleOptions)
@document_options(SampleOptions)
def sample(
    population: Size,
    count: Size,
    *,
    output: FilePath | None = None,
    comm: MpiComm = None,
    **options: Any,
) -> Array | None:
    """Sample `count` distinct indices below `population`, with every subset equally likely.

    Without `seed`, each call draws an independent sample. With it, the sample depends only on the
    two sizes and `seed`, not on the device, the threads or the ranks.
    Without `output`, ``device="auto"`` selects the CPU.

    Parameters
    ----------
    population : int, float or str
        Exclusive upper bound of the indices, at most 2**62. A string may have the form "1e9",
        "2**50" or "2^50".
    count : int, float or str
        Number of indices to sample, in the same notation.
    output : str or path-like, optional
        HDF5 file to write the sample to. It is written in chunks, so it need not fit in memory.
    comm : mpi4py.MPI.Comm, optional
        Communicator whose ranks all make this call. Of R ranks, rank r generates the indices from
        ``population * r // R`` up to, but not including, ``population * (r + 1) // R``.
    {options}

    Returns
    -------
    numpy.ndarray, cupy.ndarray or None
        This rank's indices in ascending order: a CuPy array for ``device="cuda"``, and otherwise
        a NumPy array. None if `output` is specified.
    """
    sample_options = validate_on_all_ranks(SampleOptions(**options), comm)
    if output is None and sample_options.device == "auto":
        # The CPU generates the same indices, and they need no transfer to the host.
        sample_options = replace(sample_options, device="cpu")
    with open_context(sample_options, comm) as context:
        metadata = RunMetadata.from_options(sample_options, context)
        sizes = _validate_sizes(population, count, sample_options.dtype, context.communicator)
        seed = resolve_seed(sample_options.seed, context)
        if output is None:
            return _sample_in_memory(*sizes, seed, sample_options.dtype, context)
        output = convert_path("output", output)
        _sample_to_file(*sizes, seed, sample_options.dtype, output, context, metadata)
        return None


def _validate_sizes(
    population: Size, count: Size, dtype: str, communicator: Communicator
) -> tuple[int, int]:
    """Collective. Return `population` and `count` as integers, which must be equal on all ranks."""
    with communicator.allgather_errors():
        population = parse_count("population", population)
        count = parse_count("count", count)
    communicator.require_same({"population": population, "count": count})
    if count > population:
        raise InputError(f"count={count:,} exceeds population={population:,}")
    if population - 1 > np.iinfo(dtype).max:
        raise InputError(
            f"dtype={dtype} cannot represent every index below population={population:,}; use int64"
        )
    return population, count


def _sample_in_memory(
    population: int, count: int, seed: int, dtype: str, context: ExecutionContext
) -> Array:
    """Collective. Return the sampled indices in this rank's part of the range."""
    communicator = context.communicator
    byte_count = count // communicator.size * np.dtype(dtype).itemsize
    require_memory({"indices": byte_count}, "specify an output file", context.device, communicator)
    local_range = communicator.get_local_range(population)
    sampler = _build_sampler(population, count, seed, context)
    return sampler.generate_chunk(local_range.start, local_range.stop, dtype).indices


def _sample_to_file(
    population: int,
    count: int,
    seed: int,
    dtype: str,
    output: FilePath,
    context: ExecutionContext,
    metadata: RunMetadata,
) -> None:
    """Collective. Write the sampled indices of all ranks to one result file."""
    metadata.params |= {"population": population, "count": count, "seed": seed}

    def make_result() -> Result:
        context.log_timings()
        return Result(KIND, {}, metadata.params, metadata.make_history(context.timings))

    local_range = context.communicator.get_local_range(population)
    layouts = {"indices": ((count,), dtype)}
    # The file is allocated first: for a sample that cannot fit, counting could take days.
    with open_parallel_writer(output, layouts, make_result, context) as writer:
        sampler = _build_sampler(population, count, seed, context)
        chunks = sampler.iter_chunks(local_range.start, local_range.stop, _INDICES_PER_CHUNK, dtype)
        with context.timings.measure_phase("write"):
            writer.write("indices", ((chunk.offset, to_host(chunk.indices)) for chunk in chunks))


def _build_sampler(
    population: int, count: int, seed: int, context: ExecutionContext
) -> SubsetSampler:
    """Collective. Construct the sampler, timed as the phase `count`."""
    with context.timings.measure_phase("count"):
        return SubsetSampler(population, count, [seed], context.device, context.communicator)
