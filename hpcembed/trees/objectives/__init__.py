"""Objectives: one class per loss function, and their selection."""
