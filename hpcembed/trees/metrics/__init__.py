"""Evaluation metrics: the built-in ones, Python functions, and the option that selects them."""
