"""Edge lists from files, arrays and sparse matrices."""
