"""Slurm: the current job, its job steps and their MPI plugin."""
