"""Encoding of the numeric and date columns whose distinct values float32 would merge."""
