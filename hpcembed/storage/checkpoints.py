"""Checkpoints. Each is the result so far, with the training state and the input checksums."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.errors import InputError, Stopped
from hpcembed.runtime.options import TrainingOptions
from hpcembed.runtime.signals import defer_stop_signals, is_stop_requested
from hpcembed.runtime.training.callbacks import Callback, Requests, TrainingState
from hpcembed.runtime.training.history import History
from hpcembed.storage.atomic import check_disk_space, check_output
from hpcembed.storage.fingerprint import has_same_fingerprint
from hpcembed.storage.layouts import CHECKPOINT_POSITION
from hpcembed.storage.metadata import RunMetadata
from hpcembed.storage.output_lock import lock_output
from hpcembed.storage.results import Result, broadcast_result, read_result

log = logging.getLogger("hpcembed")

CHECKPOINT_SUFFIX = ".checkpoint.h5"
MIN_DEFAULT_INTERVAL_SECONDS = 60
_INTERVAL_PER_WRITE_SECOND = 100  # so that by default checkpoints take about 1% of a run
_ASSUMED_BYTES_PER_SECOND = 5e8
_RESTART_ADVICE = "To start from scratch, remove it or name another output"

# Collective. Stores the result so far with extra datasets, and raises any error on all ranks.
type SaveFunction = Callable[[Path, History, dict[str, np.ndarray]], Any]


def get_default_checkpoint_path(output: Path) -> Path:
    return output.with_name(output.name.removesuffix(".h5") + CHECKPOINT_SUFFIX)


def discard_checkpoint(path: Path, params: dict[str, Any]) -> None:
    """Delete the checkpoint of the run that `params` describes, once its result is stored."""
    if has_same_fingerprint(path, params):
        path.unlink(missing_ok=True)  # without locks, an identical job may delete it first


@dataclass
class Checkpointer:
    """Resumes a run and writes its checkpoints. If `path` is None, it does neither."""

    path: Path | None
    interval_seconds: float | None
    context: ExecutionContext
    metadata: RunMetadata
    state: TrainingState = field(default_factory=TrainingState)  # replaced by `resume_run`
    loaded: Result | None = None  # on the root, until `resume_run` hands it over

    def resume_run(self, *root_only_datasets: str) -> Result | None:
        """Collective. Restore `state` and return the result so far, if a checkpoint exists.

        The metadata must hold all resolved options and input checksums by now. Datasets named in
        `root_only_datasets` have no rows on the other ranks.
        """
        if self.path is None:
            return None
        params, fingerprint = self.metadata.params, self.metadata.fingerprint
        checkpoint = broadcast_result(self.loaded, root_only_datasets, self.context.communicator)
        self.loaded = None
        if checkpoint is None:
            params["fingerprint"] = fingerprint.compute_digest(params)
            return None
        if differences := fingerprint.describe_differences(checkpoint, params):
            advice = "Repeat that run's command to resume it"
            version = checkpoint.history.provenance.get("version")
            if version != self.metadata.provenance["version"]:
                advice += f" with hpcembed {version}, which may read the same input differently"
            raise InputError(
                f"{self.path} is the checkpoint of another run: {'; '.join(differences)}. "
                f"{advice}, or pass it to --init and name another output. {_RESTART_ADVICE}"
            )
        params["fingerprint"] = checkpoint.params["fingerprint"]
        self.state = TrainingState(
            completed_iterations=_get_position(checkpoint),
            loss_sums=checkpoint.datasets["checkpoint/loss_sums"],
            bytes_sent=checkpoint.history.bytes_sent,
        )
        for phase, seconds in checkpoint.history.seconds.items():
            self.context.timings.seconds[phase] += seconds
        return checkpoint

    @contextmanager
    def open_callback(
        self, save: SaveFunction, iteration_name: str, min_bytes: int = 0
    ) -> Iterator[Callback]:
        """Collective. Yield the callback that writes checkpoints, and defer stop signals to it.

        `min_bytes` is a lower bound on the size of a checkpoint.
        """
        path = self.path
        if path is None:
            yield Callback()
            return

        def format_position() -> str:
            iterations = round(float(self.state.completed_iterations), 2)
            return f"after {iteration_name} {iterations:.12g}"

        self.context.communicator.bcast_from_root(lambda: check_disk_space(path, min_bytes))
        if self.state.completed_iterations:
            self.context.log_info(f"resuming from {path}, {format_position()}")
        with defer_stop_signals():
            try:
                yield CheckpointCallback(
                    path, self.interval_seconds, save, min_bytes, self.context, self.metadata
                )
            except Stopped:
                if self.context.communicator.is_root:
                    message = "stopped %s; to resume from %s, run the same command again"
                    log.warning(message, format_position(), path)
                raise


@dataclass
class CheckpointCallback(Callback):
    """Writes a checkpoint on schedule, and before stopping on a signal."""

    path: Path
    interval_seconds: float | None
    save: SaveFunction
    min_bytes: int
    context: ExecutionContext
    metadata: RunMetadata

    def __post_init__(self) -> None:
        self._schedule_next(self.min_bytes / _ASSUMED_BYTES_PER_SECOND)

    def get_requests(self) -> Requests:
        is_due = self.context.communicator.is_root and time.monotonic() >= self._deadline
        return Requests(checkpoint=is_due, stop=is_stop_requested())

    def handle_requests(self, state: TrainingState, requests: Requests) -> None:
        """Collective. Write a checkpoint. A failure is fatal only if the run is stopping."""
        start_time = time.monotonic()
        with self.context.timings.measure_phase("checkpoint"):
            failure = self._try_save(state, requests.stop)
        self._schedule_next(time.monotonic() - start_time)
        if requests.stop and failure:
            raise OSError(f"stopped with no new checkpoint: {failure}")
        if failure:
            self.context.log_warning(f"training continues with no new checkpoint: {failure}")

    def _schedule_next(self, write_seconds: float) -> None:
        interval = self.interval_seconds
        if interval is None:
            interval = max(MIN_DEFAULT_INTERVAL_SECONDS, _INTERVAL_PER_WRITE_SECOND * write_seconds)
        self._deadline = time.monotonic() + interval

    def _try_save(self, state: TrainingState, is_stopping: bool) -> str | None:
        """Collective. Return the error of a failed write: the model in memory is still valid."""
        datasets = {
            CHECKPOINT_POSITION: np.array(state.completed_iterations.as_integer_ratio()),
            "checkpoint/loss_sums": state.loss_sums,
            **self.metadata.fingerprint.to_datasets(),
        }
        try:
            self.context.communicator.bcast_from_root(lambda: self._check_path(is_stopping))
            self.save(self.path, self.metadata.make_history(self.context.timings, state), datasets)
        except (OSError, InputError) as error:
            return str(error)
        return None

    def _check_path(self, is_stopping: bool) -> None:
        if self.path.exists():
            if not has_same_fingerprint(self.path, self.metadata.params):
                raise InputError(f"{self.path} was written by another run")
        elif not is_stopping:  # the first checkpoint must leave disk space for the result
            check_disk_space(self.path, 2 * self.min_bytes)


@contextmanager
def open_checkpointer(
    options: TrainingOptions, kind: str, context: ExecutionContext, metadata: RunMetadata
) -> Iterator[Checkpointer]:
    """Collective. Lock the checkpoint path and read any checkpoint there.

    Enter this before reading the input, so that a bad checkpoint fails early.
    """
    path = None if options.checkpoint is None else Path(options.checkpoint)
    checkpointer = Checkpointer(path, options.checkpoint_every, context, metadata)
    if path is None:
        if options.checkpoint_every is not None:
            raise InputError(
                f"checkpoint_every={options.checkpoint_every} needs a checkpoint path, such as "
                'checkpoint="run.checkpoint.h5"'
            )
        yield checkpointer
        return
    with ExitStack() as stack:
        with context.communicator.allgather_errors():
            if context.communicator.is_root:
                check_output(path, options.get_input_files())
                stack.enter_context(lock_output(path))
                checkpointer.loaded = _read_checkpoint(path, kind) if path.exists() else None
        yield checkpointer


def _read_checkpoint(path: Path, kind: str) -> Result:
    try:
        checkpoint = read_result(path, kind)
        if CHECKPOINT_POSITION not in checkpoint.datasets:
            raise InputError(f"{path} is a finished result")
        _check_position(checkpoint)
    except InputError as error:
        raise InputError(f"cannot resume: {error}. {_RESTART_ADVICE}") from error
    return checkpoint


def _get_position(checkpoint: Result) -> Fraction:
    return Fraction(*checkpoint.datasets[CHECKPOINT_POSITION].tolist())


def _check_position(checkpoint: Result) -> None:
    position, params = _get_position(checkpoint), checkpoint.params
    started_count = len(checkpoint.datasets["checkpoint/loss_sums"])
    iteration_count = params.get("rounds", params.get("epochs", math.inf))
    checkpoint.require_invariant(
        math.ceil(position) == started_count and position < iteration_count,
        f"/{CHECKPOINT_POSITION} is {position}, but {started_count} of {iteration_count} "
        "iterations have started",
    )
