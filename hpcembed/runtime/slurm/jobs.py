"""The Slurm job that this process belongs to."""

import os
import re
import subprocess


def get_job_id() -> str | None:
    """Return the ID that selects only this job in Slurm's commands, or None outside a job.

    One task of a job array has the array's ID as its SLURM_JOB_ID, and that ID selects all tasks.
    """
    array_id, task_id = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array_id}_{task_id}" if array_id and task_id else os.environ.get("SLURM_JOB_ID")


def is_near_time_limit(job_id: str) -> bool:
    """Return whether less than 5 minutes remain for the job, or for a heterogeneous component."""
    command = ["squeue", "--noheader", f"--jobs={job_id}", "--format=%L"]
    times_left = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    return bool(re.search(r"^[0-4]:\d\d$", times_left, re.MULTILINE))


def requeue_job(job_id: str) -> None:
    """Return the job to the queue. If Slurm refuses, scontrol prints the reason."""
    subprocess.run(["scontrol", "requeue", job_id])
