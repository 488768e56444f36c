"""The training loop, its callbacks and its history."""
