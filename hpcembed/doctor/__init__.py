"""The checks of the `doctor` command, which run on the ranks of a real launch."""
