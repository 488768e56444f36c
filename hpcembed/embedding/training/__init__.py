"""The embedding trainer, its model and its memory plan."""
