"""Boosting: setup, tree growth and validation."""
