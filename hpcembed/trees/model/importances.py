"""Feature importances, at a cost that does not grow with the number of unused sparse features."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpcembed.runtime.errors import InputError
from hpcembed.trees.model.category_encoders import list_derived_sources

if TYPE_CHECKING:
    from hpcembed.trees.model.boosted_model import BoostedModel

_MAX_LISTED_FEATURES = 1 << 20
_MAX_WEIGHT = np.float64(1e290)  # keeps any sum of weights finite


class Importances(NamedTuple):
    """The importances of all input columns or, if there are too many, of those with a split."""

    indices: np.ndarray  # in ascending order
    fractions: np.ndarray

    def to_array(self, length: int) -> np.ndarray:
        """Return the importance at each index. The pages that hold only zeros are never touched."""
        array = np.zeros(length)
        array[self.indices] = self.fractions
        return array


def compute_feature_importances(model: "BoostedModel", by: str) -> Importances:
    """Return each feature's fraction of the total gain, cover or number of splits.

    A derived feature counts for its categorical column, or in equal parts for those of its pair.
    With several targets, the result is the mean of each target's fractions.
    """
    trees, schema = model.trees, model.schema
    if by not in ("gain", "cover", "splits"):
        raise InputError(f"by must be one of gain, cover, splits, not {by!r}")
    is_split = trees.nodes["left"] >= 0
    weights = None
    if by != "splits":  # a gain or a cover may have overflowed
        weights = np.minimum(np.nan_to_num(trees.nodes[by][is_split]), _MAX_WEIGHT)
    if target_names := model.objective.target_names:  # gains have the squared unit of their target
        target_indices = trees.starts.searchsorted(np.flatnonzero(is_split), "right") - 1
        target_indices %= len(target_names)
        target_totals = np.bincount(target_indices, weights)[target_indices]
        weights = (1 if weights is None else weights) / np.where(target_totals, target_totals, 1)
    positions = trees.nodes["feature"][is_split]
    if schema.feature_names or model.encoders or schema.feature_count <= _MAX_LISTED_FEATURES:
        indices = np.arange(schema.feature_count)
    else:
        indices, positions = np.unique(positions, return_inverse=True)
    derived_sources = list_derived_sources(model.encoders)
    sums = np.bincount(positions, weights, len(indices) + len(derived_sources)).astype(float)
    totals = sums[: len(indices)]
    for sources, derived_sum in zip(derived_sources, sums[len(indices) :], strict=True):
        totals[list(sources)] += derived_sum / len(sources)
    return Importances(indices, totals / (totals.sum() or 1))


def compute_input_importances(model: "BoostedModel", by: str) -> Importances:
    """Return the importance of each input column. An embedded column's features are summed."""
    importances = compute_feature_importances(model, by)
    if not model.schema.embeddings:
        return importances
    first_features = list(model.schema.get_input_columns_by_feature())
    fractions = np.add.reduceat(importances.fractions, first_features)
    return Importances(np.arange(len(fractions)), fractions)


def compute_named_importances(model: "BoostedModel", by: str) -> dict[str, float]:
    """Return `compute_input_importances` by column name, in descending order."""
    indices, fractions = compute_input_importances(model, by)
    schema = model.schema
    names = schema.input_columns if schema.feature_names else list(map(str, indices.tolist()))
    return {
        names[index]: float(fractions[index]) for index in np.argsort(-fractions, kind="stable")
    }


def importances_to_datasets(model: "BoostedModel") -> dict[str, np.ndarray]:
    """Return `/importances`, or its sparse form."""
    indices, fractions = compute_feature_importances(model, "gain")
    if len(indices) == model.schema.feature_count:
        return {"importances": fractions}
    return {"sparse_importances/features": indices, "sparse_importances/fractions": fractions}
