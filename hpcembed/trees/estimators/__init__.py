"""Gradient-boosted trees as scikit-learn estimators."""

from hpcembed.trees.estimators.classifier import BoostedTreesClassifier
from hpcembed.trees.estimators.regressor import BoostedTreesRegressor

__all__ = ["BoostedTreesClassifier", "BoostedTreesRegressor"]
