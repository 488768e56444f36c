"""Kernel compilation and caching, and primitives shared by kernels."""
