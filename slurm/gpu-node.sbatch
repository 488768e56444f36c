#!/bin/bash
# One node, with one rank per GPU. --ntasks-per-node must equal --gpus-per-node.
# Activate the environment and submit any hpcembed command. sbatch's flags override these lines:
#   sbatch slurm/gpu-node.sbatch word2vec corpus.txt -o words.h5
#SBATCH --job-name=hpcembed
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
exec hpcembed-srun "$@"
