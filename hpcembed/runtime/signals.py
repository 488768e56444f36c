"""Handling of the signals that ask a job to stop.

Python runs a handler only between the main thread's bytecodes, so never while a rank waits in MPI,
and an exception inside a custom MPI operation crashes the process. Handlers therefore only record
the signal. The training loop, or else a watcher thread, acts on it.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hpcembed.runtime.errors import EXIT_STOPPED
from hpcembed.runtime.slurm.exit_reports import report_exit_code

EXIT_SIGNAL_BASE = 128
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)  # Slurm warns with SIGUSR1
_TRAINING_START_TIMEOUT_SECONDS = 2.0
_SIGINT_DEBOUNCE_SECONDS = 0.5  # one Ctrl-C may arrive twice: from the terminal and the launcher

temporary_paths: set[Path] = set()  # removed if a signal terminates the process
# If set, a rank that is about to start training gets time to stop there with the other ranks.
training_expected = threading.Event()
_training_started = threading.Event()
_received_signals: set[int] = set()


def is_stop_requested() -> bool:
    return bool(_received_signals)


def install_signal_handlers() -> None:
    """Handle the stop signals for the lifetime of a command."""
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    signal.set_wakeup_fd(write_descriptor)
    _set_handlers(_record_signal)
    threading.Thread(target=_watch_signals, args=[read_descriptor], daemon=True).start()


@contextmanager
def defer_stop_signals() -> Iterator[None]:
    """Record stop signals for a loop that polls `is_stop_requested`."""
    is_main_thread = threading.current_thread() is threading.main_thread()  # `signal` requires it
    has_handlers = signal.getsignal(signal.SIGINT) is _record_signal
    previous_handlers = {}
    if is_main_thread and not has_handlers:
        previous_handlers = _set_handlers(_record_signal_or_interrupt)
    _training_started.set()
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)
        _received_signals.clear()


def _set_handlers(handler: Callable[[int, Any], None]) -> dict[signal.Signals, Any]:
    """Install `handler` for the stop signals, and return the previous handlers."""
    previous_handlers = {}
    for signal_number in STOP_SIGNALS:
        previous_handlers[signal_number] = signal.signal(signal_number, handler)
        signal.siginterrupt(signal_number, False)  # libraries treat EINTR as a failure
    return previous_handlers


def _record_signal(signal_number: int, _: Any) -> None:
    _received_signals.add(signal_number)


def _record_signal_or_interrupt(signal_number: int, _: Any) -> None:
    if signal_number == signal.SIGINT and signal_number in _received_signals:
        raise KeyboardInterrupt
    _received_signals.add(signal_number)


def _watch_signals(read_descriptor: int) -> None:
    """Terminate the process on a signal that the training loop will not handle."""
    first_sigint_time = math.inf
    while True:
        (signal_number,) = os.read(read_descriptor, 1)
        if signal_number == signal.SIGUSR1:  # a command without checkpoints may still finish
            continue
        is_sigint = signal_number == signal.SIGINT
        if is_sigint:
            first_sigint_time = min(first_sigint_time, time.monotonic())
        is_repeated = is_sigint and time.monotonic() - first_sigint_time > _SIGINT_DEBOUNCE_SECONDS
        if is_repeated or not training_expected.is_set():
            _exit_immediately(EXIT_SIGNAL_BASE + signal_number)
        threading.Thread(target=_exit_unless_training_starts, daemon=True).start()


def _exit_unless_training_starts() -> None:
    if not _training_started.wait(_TRAINING_START_TIMEOUT_SECONDS):
        os.write(2, b"stopped before training began; run the same command to resume\n")
        report_exit_code(EXIT_STOPPED)
        _exit_immediately(EXIT_STOPPED)


def _exit_immediately(exit_code: int) -> None:
    try:
        for path in list(temporary_paths):
            path.unlink(missing_ok=True)
    finally:
        os._exit(exit_code)
