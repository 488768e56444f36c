"""Inputs for tests that call the tree kernels directly."""

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.trees.data.feature_map import FeatureMap
from support import datasets


def make_edge_case_features(row_count, feature_count):
    """Return features whose first columns are all missing, constant, partly infinite and binary."""
    features, _ = datasets.make_table("regression", row_count, feature_count, missing_fraction=0.1)
    features[:, 0] = np.nan
    features[:, 1] = 7
    features[::3, 2] = np.inf
    features[1::7, 2] = -np.inf
    features[:, 3] = features[:, 3] > 0
    return features


def make_numerical_feature_map(features, context):
    return FeatureMap.from_features(features, Schema(features.shape[1]), context)
