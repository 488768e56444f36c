"""Progress callbacks: a bar on a terminal, lines in a log, and a warning about slow exchange."""

import logging
import math
import sys
import time
from dataclasses import dataclass, field
from datetime import timedelta

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.training.callbacks import Callback, TrainingState

log = logging.getLogger("hpcembed")

_MAX_SECONDS_BETWEEN_LINES = 30
_MAX_ITERATIONS_LOGGED_INDIVIDUALLY = 20
_LINES_PER_LONG_RUN = 10
_MIN_EXCHANGE_SECONDS_TO_WARN = 1.0


@dataclass(frozen=True)
class ProgressSpec:
    """The length of a run: iterations (epochs, for example), each of equally many rounds."""

    iteration_name: str
    iteration_count: int
    rounds_per_iteration: int
    unit: str  # of the reported throughput, such as "words"
    units_per_iteration: int
    # If not empty, every iteration is logged with the seconds of these named groups of phases.
    phase_groups: dict[str, list[str]] = field(default_factory=dict)

    @property
    def round_count(self) -> int:
        return self.iteration_count * self.rounds_per_iteration

    def count_completed_rounds(self, state: TrainingState) -> int:
        return int(state.completed_iterations * self.rounds_per_iteration)


def make_progress_callbacks(spec: ProgressSpec, context: ExecutionContext) -> list[Callback]:
    """Return the callbacks that report on a run. Only the root rank has any."""
    if not context.communicator.is_root:
        return []
    callbacks: list[Callback] = []
    if log.isEnabledFor(logging.INFO):
        progress_class = ProgressBarCallback if sys.stderr.isatty() else ProgressLogCallback
        callbacks.append(progress_class(spec, context.timings.seconds))
    return [*callbacks, ExchangeWarningCallback(context)]


class _ProgressCallback(Callback):
    """Formats progress. `phase_seconds` is the running total of each phase."""

    def __init__(self, spec: ProgressSpec, phase_seconds: dict[str, float]) -> None:
        self._spec = spec
        self._phase_seconds = phase_seconds

    def before_training(self, state: TrainingState) -> None:
        self._start_time = time.perf_counter()
        self._start_round = self._spec.count_completed_rounds(state)
        self._previous_phase_seconds = dict(self._phase_seconds)

    def _format_status(self, state: TrainingState) -> str:
        spec = self._spec
        completed_rounds = spec.count_completed_rounds(state)
        elapsed = time.perf_counter() - self._start_time
        seconds_per_round = elapsed / (completed_rounds - self._start_round)
        rate = spec.units_per_iteration / spec.rounds_per_iteration / seconds_per_round
        throughput = f"{rate / 1e6:,.1f}M" if rate >= 1e6 else f"{rate:,.1f}"
        remaining_seconds = round(seconds_per_round * (spec.round_count - completed_rounds))
        loss_sum, term_count = state.loss_sums[-1]
        columns = [
            f"{spec.iteration_name} {math.ceil(state.completed_iterations)}/{spec.iteration_count}",
            f"{completed_rounds / spec.round_count:4.0%}",
            f"loss {loss_sum / max(term_count, 1):.5g}",
            *(f"{name} {score:.5g}" for name, score in state.scores.items()),
            f"{throughput} {spec.unit}/s",
            f"{timedelta(seconds=remaining_seconds)} left",
        ]
        return "  ".join(columns)

    def _format_iteration_summary(self, state: TrainingState) -> str | None:
        """Return the status and the phase timings, if an iteration with phase groups just ended."""
        if state.completed_iterations.denominator != 1 or not self._spec.phase_groups:
            return None
        elapsed = {
            phase: seconds - self._previous_phase_seconds.get(phase, 0)
            for phase, seconds in self._phase_seconds.items()
        }
        self._previous_phase_seconds = dict(self._phase_seconds)
        return f"{self._format_status(state)}  seconds: " + ", ".join(
            f"{name} {sum(elapsed.get(phase, 0) for phase in phases):.2f}"
            for name, phases in self._spec.phase_groups.items()
        )


class ProgressLogCallback(_ProgressCallback):
    """Logs a line at regular iterations, and whenever the log has been silent for too long."""

    def before_training(self, state: TrainingState) -> None:
        super().before_training(state)
        self._last_line_time = self._start_time
        iteration_count = self._spec.iteration_count
        is_short = iteration_count <= _MAX_ITERATIONS_LOGGED_INDIVIDUALLY
        self._iterations_per_line = 1 if is_short else iteration_count // _LINES_PER_LONG_RUN

    def after_round(self, state: TrainingState) -> None:
        now = time.perf_counter()
        summary = self._format_iteration_summary(state)
        if (
            summary
            or state.completed_iterations % self._iterations_per_line == 0
            or state.completed_iterations == self._spec.iteration_count
            or now - self._last_line_time > _MAX_SECONDS_BETWEEN_LINES
        ):
            log.info(summary or self._format_status(state))
            self._last_line_time = now


class ProgressBarCallback(_ProgressCallback):
    """Draws a progress bar on the terminal."""

    def before_training(self, state: TrainingState) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        super().before_training(state)
        self._bar = Progress(
            BarColumn(),
            "{task.description}",
            console=Console(stderr=True),
            transient=bool(self._spec.phase_groups),
        )
        self._bar.start()
        self._task_id = self._bar.add_task("", total=self._spec.round_count)

    def after_round(self, state: TrainingState) -> None:
        self._bar.update(
            self._task_id,
            completed=self._spec.count_completed_rounds(state),
            description=self._format_status(state),
        )
        if summary := self._format_iteration_summary(state):
            self._bar.console.out(summary, highlight=False)

    def after_training(self) -> None:
        self._bar.stop()


class ExchangeWarningCallback(Callback):
    """Warns once if ranks spend most of the training time exchanging data."""

    def __init__(self, context: ExecutionContext) -> None:
        self._context = context
        self._baseline_seconds: dict[str, float] = {}
        self._has_warned = False

    def after_round(self, state: TrainingState) -> None:
        seconds = self._context.timings.seconds
        if not self._baseline_seconds:  # excludes the first round, which waits for compilation
            self._baseline_seconds = dict(seconds)
        total_seconds = sum(seconds.values()) - sum(self._baseline_seconds.values())
        exchange_seconds = seconds.get("exchange", 0) - self._baseline_seconds.get("exchange", 0)
        is_dominant = exchange_seconds > max(total_seconds / 2, _MIN_EXCHANGE_SECONDS_TO_WARN)
        if is_dominant and not self._has_warned:
            self._has_warned = True
            self._context.log_warning(
                f"{exchange_seconds / total_seconds:.0%} of the training time so far was "
                f"communication between the {self._context.communicator.size} ranks; fewer ranks "
                "would probably be faster"
            )
