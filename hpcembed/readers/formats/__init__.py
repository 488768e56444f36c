"""Readers for Parquet, HDF5, NPY, LIBSVM and word2vec files."""
