"""One attempt at a command: a job step, and its outcome."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from hpcembed.runtime.errors import EXIT_BAD_INPUT, EXIT_COMMUNICATION, EXIT_FAILURE, EXIT_STOPPED
from hpcembed.runtime.signals import EXIT_SIGNAL_BASE, STOP_SIGNALS
from hpcembed.runtime.slurm.exit_reports import ENABLE_VARIABLE, split_exit_report

_EXIT_SIGUSR1 = EXIT_SIGNAL_BASE + signal.SIGUSR1  # it arrived before a handler was installed
_EXIT_OUT_OF_MEMORY = 253
# srun's manual reserves that code for exceeding the memory limit, but srun exits with 1 instead.
# Slurm prints the first message for a control group's limit, and the second for OverMemoryKill.
_OUT_OF_MEMORY_PATTERN = re.compile(
    rb"srun: error: .*: Out Of Memory|exceeded (virtual )?memory limit .*, being killed"
)
_PERMANENT_EXIT_CODES = {EXIT_FAILURE, EXIT_BAD_INPUT, _EXIT_OUT_OF_MEMORY}
# Each of these sends the ranks' stderr to a file. The SLURM_ names are those of older releases.
_REDIRECTION_VARIABLES = ("SRUN_ERROR", "SRUN_OUTPUT", "SLURM_STDERRMODE", "SLURM_STDOUTMODE")
_SRUN_FLAGS = (
    "--job-name=hpcembed",
    "--export=ALL",  # srun would otherwise inherit sbatch's --export, and drop our variables
    "--wait=5",  # terminates the ranks that block on a dead rank
    "--kill-on-bad-exit=0",  # would kill the other ranks while they are stopping
)


class Action(Enum):
    """What the job must do after a step."""

    EXIT = auto()
    REQUEUE = auto()
    RETRY = auto()


class StepResult(NamedTuple):
    action: Action
    exit_code: int


def run_step(arguments: list[str], variables: dict[str, str]) -> StepResult:
    """Run hpcembed with `arguments` and the extra environment `variables` on the job's tasks."""
    command = ["srun", *_SRUN_FLAGS, f"--cpus-per-task={os.environ.get('SLURM_CPUS_PER_TASK', 1)}"]
    command += [sys.executable, "-P", "-m", "hpcembed", *arguments]
    is_redirected = any(map(os.environ.get, _REDIRECTION_VARIABLES))
    environment = os.environ | variables | ({} if is_redirected else {ENABLE_VARIABLE: "1"})
    received_signals: set[int] = set()
    reported_codes: set[int] = set()
    with ExitStack() as stack:
        srun = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE)

        # This process must outlive the ranks, or their last lines would not reach the log.
        def stop_ranks(signal_number: int, _: Any) -> None:
            received_signals.add(signal_number)
            srun.send_signal(signal.SIGUSR1)  # srun forwards it, but kills the ranks on SIGTERM

        for signal_number in STOP_SIGNALS:
            stack.callback(signal.signal, signal_number, signal.signal(signal_number, stop_ranks))
        for line in srun.stderr or ():
            text, reported_code = split_exit_report(line)
            if reported_code is not None:
                reported_codes.add(reported_code)
            if _OUT_OF_MEMORY_PATTERN.search(line):
                reported_codes.add(_EXIT_OUT_OF_MEMORY)
            write_log(text)
        srun.wait()
    srun_code = srun.returncode if srun.returncode >= 0 else EXIT_SIGNAL_BASE - srun.returncode
    if is_redirected and srun_code in _PERMANENT_EXIT_CODES:  # no rank could report its own code
        reported_codes.add(srun_code)
    result = classify_exit(srun_code, reported_codes)
    is_cancelled = received_signals - {signal.SIGUSR1}
    return result._replace(action=Action.EXIT) if is_cancelled else result


def classify_exit(srun_code: int, reported_codes: set[int]) -> StepResult:
    """Return the result of a step, from srun's exit code and those reported in its stderr."""
    # A permanent failure takes precedence, since it can cause communication errors on other ranks.
    if permanent_codes := reported_codes - {EXIT_STOPPED, EXIT_COMMUNICATION}:
        return StepResult(Action.EXIT, max(permanent_codes))
    if EXIT_STOPPED in reported_codes or srun_code in (EXIT_STOPPED, _EXIT_SIGUSR1):
        return StepResult(Action.REQUEUE, EXIT_STOPPED)
    if EXIT_COMMUNICATION in reported_codes:
        return StepResult(Action.RETRY, EXIT_COMMUNICATION)
    return StepResult(Action.RETRY if srun_code else Action.EXIT, srun_code)


def write_log(text: bytes) -> None:
    """Write to stderr. A log on a full disk must not terminate the job."""
    with suppress(OSError):
        os.write(2, text)
