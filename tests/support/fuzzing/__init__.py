"""A seeded mutation fuzzer for the loaders and the parsers."""
