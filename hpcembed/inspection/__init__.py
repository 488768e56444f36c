"""Summaries of result files and checkpoints, as data, text reports and plots."""
