"""Synthetic rows whose target depends on an offset, and estimators for them."""

import numpy as np
import pandas
from scipy.special import expit

from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor

ROW_COUNT = 600


def make_rows(objective):
    """Return features with few distinct values, a target, and the offsets that it depends on."""
    rng = np.random.default_rng(0)
    features = rng.integers(1, 9, (ROW_COUNT, 3)).astype(np.float32)
    offsets = rng.normal(size=ROW_COUNT)
    margins = offsets + (features[:, 0] - features[:, 1]) / 4 - 0.5
    if objective == "binary":
        return features, rng.binomial(1, expit(margins)), offsets
    if objective in ("regression", "absolute", "huber"):
        return features, rng.normal(margins, 0.3), offsets
    if objective == "gamma":
        return features, rng.gamma(2, np.exp(margins) / 2), offsets
    return features, rng.poisson(np.exp(margins)), offsets


def make_frame(objective="poisson"):
    features, target, offsets = make_rows(objective)
    return pandas.DataFrame(features, columns=list("abc")).assign(y=target, log_exposure=offsets)


def make_estimator(objective="poisson", **options):
    estimator_class = BoostedTreesClassifier if objective == "binary" else BoostedTreesRegressor
    return estimator_class(objective=objective, **{"rounds": 4, "device": "cpu"} | options)
