"""Construction of a fitted estimator from a stored model."""

from dataclasses import fields

from hpcembed.trees.estimators.classifier import BoostedTreesClassifier
from hpcembed.trees.estimators.prediction import TABLE_OPTION_NAMES
from hpcembed.trees.estimators.regressor import BoostedTreesRegressor
from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.training.automatic import get_automatic_settings

# The options that describe one run's machine or files, which a loaded estimator does not inherit.
_RUN_SPECIFIC_OPTION_NAMES = {
    *("init", "checkpoint", "checkpoint_every", "parallel", "transport"),
    *(TABLE_OPTION_NAMES - {"seed"}),
}


def make_fitted_estimator(model: BoostedModel) -> BoostedTreesRegressor | BoostedTreesClassifier:
    """Return an estimator that holds `model`, with the options that the model was trained with."""
    names = {option.name for option in fields(TreeOptions)} - _RUN_SPECIFIC_OPTION_NAMES
    names -= get_automatic_settings(model.params).keys()  # another fit chooses them again
    keywords = {name: value for name, value in model.params.items() if name in names}
    keywords["embed"] = model.schema.embeddings or None
    is_classifier = model.objective.is_classification
    estimator = (BoostedTreesClassifier if is_classifier else BoostedTreesRegressor)(**keywords)
    estimator.forest_ = model
    return estimator
