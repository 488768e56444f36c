"""CUDA kernels and their launchers. `../cpu` implements the same interfaces."""
