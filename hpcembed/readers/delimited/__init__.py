"""Delimited text: dialect and header detection, and parsing."""
