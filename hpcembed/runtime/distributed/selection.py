"""Transport selection. All ranks select the same transport."""

import logging
import os
import platform
import warnings
from collections import Counter

import numpy as np

from hpcembed.runtime.devices.base import Device, to_host
from hpcembed.runtime.distributed.launch import list_gpu_files
from hpcembed.runtime.distributed.mpi import Communicator, counts_to_slices, query_cuda_support
from hpcembed.runtime.distributed.transports import (
    CudaMpiTransport,
    HostTransport,
    translate_transport_errors,
)
from hpcembed.runtime.errors import CommunicationError, InputError

log = logging.getLogger("hpcembed")

_PROBE_LENGTHS = (1, 1 << 16)  # libraries use different protocols for short and long messages
_ISOLATION_WARNING = (
    "warning: the ranks on %s cannot access each other's GPUs, which NCCL and CUDA-aware MPI "
    "require. Replace Slurm's --gpus-per-task with --gpus-per-node, and pass --gpu-bind=none"
)


def select_transport(requested: str, device: Device, communicator: Communicator) -> HostTransport:
    """Collective. Return the transport for the `transport` option. A single rank ignores it."""
    transport = HostTransport(communicator, device)
    if communicator.is_single_rank:
        return transport
    if requested == "auto":
        candidates = ["nccl", "cuda-mpi"] if device.bus_id else []
    else:
        candidates = [] if requested == "host" else [requested]
    if candidates and device.bus_id and (host := _find_isolating_host(device, communicator)):
        if communicator.is_root:
            log.warning(_ISOLATION_WARNING, host)
        if requested == "auto":  # the libraries would fail on only some ranks, or hang
            candidates = []

    rejections = []
    for name in candidates:
        local_reason = _find_unavailable_reason(name, requested, device, communicator)
        unavailable_reason = next(filter(None, communicator.allgather(local_reason)), None)
        result = unavailable_reason or _try_open_transport(name, device, communicator)
        if isinstance(result, HostTransport):
            transport = result
            break
        if name == requested:
            raise InputError(f"transport {name} cannot be used: {result}")
        if not unavailable_reason and communicator.is_root:
            log.warning("warning: transport %s is not used: %s", name, result)
        rejections.append(f"not {name}: {result}")
    if communicator.is_root:
        log_suffix = f" ({'; '.join(rejections)})" if rejections else ""
        log.info("transport: %s%s", transport.name, log_suffix)
    return transport


def matches_host_transport(transport: HostTransport) -> bool:
    """Collective. Return whether `transport` gives this rank the host transport's results."""
    communicator, device = transport.communicator, transport.device
    matches = []
    for length in _PROBE_LENGTHS:
        rng = np.random.default_rng(communicator.rank)
        values = rng.integers(2**40, size=length * communicator.size)
        slices = counts_to_slices([length] * communicator.size)
        results = []
        for candidate in (HostTransport(communicator, device), transport):
            outgoing = device.to_device(values.copy())
            incoming = device.to_device(np.zeros_like(values))
            candidate.alltoallv(outgoing, slices, incoming, slices)
            candidate.allreduce_sum(outgoing)
            results.append([to_host(outgoing), to_host(incoming)])
        matches.append(np.array_equal(results[0], results[1]))
    return all(matches)


def _find_isolating_host(device: Device, communicator: Communicator) -> str | None:
    """Collective. Return a host whose ranks may open different GPU files, if there is one.

    Slurm's GPU binding does that through control groups. CUDA_VISIBLE_DEVICES does not.
    """
    accessible_files = tuple(path for path in list_gpu_files() if os.access(path, os.R_OK))
    # MIG slices must be bound to their tasks, and never have access to each other.
    local_view = (platform.node(), () if device.is_mig_slice else accessible_files)
    view_counts = Counter(host for host, _ in set(communicator.allgather(local_view)))
    return min((host for host, count in view_counts.items() if count > 1), default=None)


def _find_unavailable_reason(
    name: str, requested: str, device: Device, communicator: Communicator
) -> str | None:
    """Collective. Return why the transport `name` must not be tried on this rank, if so."""
    if not device.bus_id:
        return "it is for GPUs, and the device is the CPU"
    if name == "cuda-mpi":
        # A library that is not CUDA-aware crashes on device memory, so it cannot be probed.
        is_cuda_aware = query_cuda_support()
        if is_cuda_aware is None and requested != name:
            return "the MPI library does not report whether it is CUDA-aware at run time"
        return "the MPI library is not CUDA-aware" if is_cuda_aware is False else None
    host_id = os.environ.get("NCCL_HOSTID", platform.node())  # how NCCL identifies hosts
    gpus = set(communicator.allgather((host_id, device.uuid)))
    if len(gpus) < communicator.size:
        return "ranks share a GPU"
    if device.is_mig_slice:
        return "NCCL does not support MIG slices"
    with warnings.catch_warnings(action="ignore"):  # every rank would print CuPy's warning
        from cupy.cuda import nccl, runtime
    if nccl.available:
        return None
    cuda_major = runtime.runtimeGetVersion() // 1000
    return f"NCCL is not installed; run `pip install nvidia-nccl-cu{cuda_major}`"


def _try_open_transport(
    name: str, device: Device, communicator: Communicator
) -> HostTransport | str:
    """Collective. Return the transport, or a description of its failure.

    A failure on only some ranks aborts the job, since the others are blocked inside the library.
    """
    try:
        with communicator.abort_on_partial_failure(), translate_transport_errors(name):
            if name == "nccl":
                from hpcembed.runtime.distributed.nccl import NcclTransport

                transport: HostTransport = NcclTransport(communicator, device)
            else:
                transport = CudaMpiTransport(communicator, device)
            is_correct = matches_host_transport(transport)
    except CommunicationError as error:
        return str(error)
    if all(communicator.allgather(is_correct)):
        return transport
    transport.close()
    return "its results differ from those of the host transport"
