"""MPI, NCCL and collectives on host and device memory."""
