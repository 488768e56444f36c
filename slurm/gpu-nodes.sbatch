#!/bin/bash
# Several nodes, with one rank per GPU. --ntasks-per-node must equal --gpus-per-node.
# Activate the environment and submit any hpcembed command. sbatch's flags override these lines:
#   sbatch --nodes=8 slurm/gpu-nodes.sbatch word2vec corpus/ -o words.h5
#SBATCH --job-name=hpcembed
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
exec hpcembed-srun "$@"
