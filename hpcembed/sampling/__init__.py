"""Uniform sampling without replacement, of indices and of the lines of files."""
