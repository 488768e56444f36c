"""Numba kernels for the CPU. `../cuda` implements the same interfaces."""
