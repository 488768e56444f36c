#!/bin/bash
# Several CPU nodes, with one rank per node and one thread per core.
# Activate the environment and submit any hpcembed command. sbatch's flags override these lines:
#   sbatch --nodes=8 slurm/cpu-nodes.sbatch boost tables/ --target y -o model.h5
#SBATCH --job-name=hpcembed
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
exec hpcembed-srun "$@"
