"""Type inference and encoding of table columns."""
