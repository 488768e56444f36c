"""Result files: the HDF5 layout, atomic and parallel writes, and checkpoints."""
