"""`hpcembed-srun`: runs a command on the tasks of a Slurm job, and restarts it until it ends."""

import shutil
import sys
import time

from hpcembed.cli import main as cli
from hpcembed.runtime.errors import EXIT_BAD_INPUT, EXIT_COMMUNICATION
from hpcembed.runtime.slurm.jobs import get_job_id, is_near_time_limit, requeue_job
from hpcembed.runtime.slurm.mpi_plugins import get_mpi_environment
from hpcembed.runtime.slurm.steps import Action, run_step, write_log

_MAX_ATTEMPTS = 3
_MIN_SECONDS_BEFORE_REQUEUE = 60  # otherwise a job with a short time limit could fail forever


def main() -> None:
    """Run the hpcembed command in `sys.argv`, and exit with the code of its last attempt."""
    arguments = sys.argv[1:]
    # Help must not wait for an allocation, or be printed by every rank.
    prints_help = not arguments or not {"--help", "--version"}.isdisjoint(arguments)
    if prints_help or not cli.uses_mpi(arguments):
        cli.main()
    elif shutil.which("srun"):
        sys.exit(run_attempts(arguments))
    else:
        write_log(b"error: srun is not on the PATH; without Slurm, run hpcembed directly\n")
        sys.exit(EXIT_BAD_INPUT)


def run_attempts(arguments: list[str]) -> int:
    """Requeue the job after a stop, and retry after a transient failure. Return the exit code."""
    start_time = time.monotonic()
    job_id, variables = get_job_id(), get_mpi_environment()
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        action, exit_code = run_step(arguments, variables)
        if action is Action.RETRY:
            cause = "a rank was lost or did not start"
            if exit_code == EXIT_COMMUNICATION:
                cause = "communication failed"
            message = f"{cause} (exit code {exit_code}) in attempt {attempt} of {_MAX_ATTEMPTS}\n"
            write_log(message.encode())
            # Slurm sends the time-limit signal only once, and this attempt may have received it.
            may_requeue = time.monotonic() - start_time > _MIN_SECONDS_BEFORE_REQUEUE
            if may_requeue and job_id and is_near_time_limit(job_id):
                action = Action.REQUEUE
        if action is Action.REQUEUE and job_id:
            requeue_job(job_id)
        if action is not Action.RETRY:
            break
    return exit_code
