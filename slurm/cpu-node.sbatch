#!/bin/bash
# One CPU node, with one rank and one thread per core.
# Activate the environment and submit any hpcembed command. sbatch's flags override these lines:
#   sbatch --cpus-per-task=64 slurm/cpu-node.sbatch boost table.csv --target y -o model.h5
#SBATCH --job-name=hpcembed
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
exec hpcembed-srun "$@"
