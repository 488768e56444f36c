"""Gradient-boosted trees: binning, objectives, the grower, the model and its estimators."""
