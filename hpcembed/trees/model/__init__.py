"""The trained model and its tree ensemble."""
