"""Infrastructure: MPI ranks, devices, kernel compilation, options and the training loop."""
