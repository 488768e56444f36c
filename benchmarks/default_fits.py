"""Fits of each library on its own defaults, given only the objective and the categorical columns.

Each function imports its library, so that a worker process loads only the one that it times.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.datasets import TWEEDIE_POWER, Dataset

type PredictFunction = Callable[[Dataset], np.ndarray]


def estimate_intercept(dataset: Dataset) -> float:
    """Return the constant that minimizes the deviance when added to `dataset.offset`.

    The baseline libraries estimate no intercept when they are given an offset.
    """
    power = TWEEDIE_POWER if dataset.objective == "tweedie" else 1
    exposure = np.exp(dataset.offset)
    return float(np.log(np.average(dataset.target / exposure, weights=exposure ** (2 - power))))


def fit_hpcembed(dataset: Dataset, thread_count: int, **options: Any) -> PredictFunction:
    import hpcembed

    options["threads"] = thread_count
    if dataset.is_classification:
        model = hpcembed.BoostedTreesClassifier(**options).fit(dataset.features, dataset.target)
        return lambda rows: model.predict_proba(rows.features)
    if dataset.offset is None:
        model = hpcembed.BoostedTreesRegressor(**options)
        model.fit(dataset.features, dataset.target, group=dataset.query_ids)
        return lambda rows: model.predict(rows.features)
    if dataset.objective == "tweedie":
        options["tweedie_power"] = TWEEDIE_POWER
    model = hpcembed.BoostedTreesRegressor(objective=dataset.objective, **options)
    model.fit(dataset.features, dataset.target, offset=dataset.offset)
    return lambda rows: model.predict(rows.features, offset=rows.offset)


def fit_xgboost(dataset: Dataset, thread_count: int, **options: Any) -> PredictFunction:
    import xgboost

    options |= {"n_jobs": thread_count, "enable_categorical": True}
    if dataset.is_classification:
        model = xgboost.XGBClassifier(**options).fit(dataset.features, dataset.target)
        return lambda rows: model.predict_proba(rows.features)
    if dataset.offset is not None:
        if dataset.objective == "tweedie":
            options |= {"objective": "reg:tweedie", "tweedie_variance_power": TWEEDIE_POWER}
        else:
            options["objective"] = "count:poisson"
        intercept = estimate_intercept(dataset)
        model = xgboost.XGBRegressor(**options)
        model.fit(dataset.features, dataset.target, base_margin=dataset.offset + intercept)
        return lambda rows: model.predict(rows.features, base_margin=rows.offset + intercept)
    if dataset.objective == "ranking":
        model = xgboost.XGBRanker(**options)
        model.fit(dataset.features, dataset.target, qid=dataset.query_ids)
    else:
        model = xgboost.XGBRegressor(**options).fit(dataset.features, dataset.target)
    return lambda rows: model.predict(rows.features)


def fit_lightgbm(dataset: Dataset, thread_count: int, **options: Any) -> PredictFunction:
    import lightgbm

    options |= {"n_jobs": thread_count, "verbose": -1}
    if dataset.is_classification:
        model = lightgbm.LGBMClassifier(**options).fit(dataset.features, dataset.target)
        return lambda rows: model.predict_proba(rows.features)
    if dataset.offset is not None:
        if dataset.objective == "tweedie":
            options["tweedie_variance_power"] = TWEEDIE_POWER
        intercept = estimate_intercept(dataset)
        model = lightgbm.LGBMRegressor(objective=dataset.objective, **options)
        model.fit(dataset.features, dataset.target, init_score=dataset.offset + intercept)
        return lambda rows: model.predict(rows.features) * np.exp(rows.offset + intercept)
    if dataset.objective == "ranking":
        query_sizes = np.unique_counts(dataset.query_ids).counts
        model = lightgbm.LGBMRanker(**options)
        model.fit(dataset.features, dataset.target, group=query_sizes)
    else:
        model = lightgbm.LGBMRegressor(**options).fit(dataset.features, dataset.target)
    return lambda rows: model.predict(rows.features)


def fit_catboost(dataset: Dataset, thread_count: int, **options: Any) -> PredictFunction:
    import catboost

    options |= {
        "thread_count": thread_count,
        "cat_features": dataset.categorical_columns,
        "verbose": False,
        "allow_writing_files": False,
    }
    if dataset.is_classification:
        model = catboost.CatBoostClassifier(**options).fit(dataset.features, dataset.target)
        return lambda rows: model.predict_proba(rows.features)
    if dataset.offset is not None:
        is_tweedie = dataset.objective == "tweedie"
        loss_function = f"Tweedie:variance_power={TWEEDIE_POWER}" if is_tweedie else "Poisson"
        intercept = estimate_intercept(dataset)
        model = catboost.CatBoostRegressor(loss_function=loss_function, **options)
        model.fit(dataset.features, dataset.target, baseline=dataset.offset + intercept)
        return lambda rows: np.exp(
            model.predict(rows.features, "RawFormulaVal") + rows.offset + intercept
        )
    if dataset.objective == "ranking":
        model = catboost.CatBoostRanker(**options)
        model.fit(dataset.features, dataset.target, group_id=dataset.query_ids)
    else:
        model = catboost.CatBoostRegressor(**options).fit(dataset.features, dataset.target)
    return lambda rows: model.predict(rows.features)
