"""Splits on the statistics of categories, for a library that cannot compute those statistics."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.model.category_encoders import CategoryEncoder
from hpcembed.trees.model.ensemble import TreeEnsemble

MAX_EXPORTED_CODES = 1 << 27  # in all category sets, which is about 700 MB of JSON


class _DerivedFeature(NamedTuple):
    """One statistic of an encoder, and the indices of the nodes that split on it."""

    feature: int
    encoder: CategoryEncoder
    statistic: int
    splits: np.ndarray


def list_extra_columns(model: BoostedModel) -> dict[str, int]:
    """Return the derived features that the exported model takes as input, by column name.

    These are the statistics of pairs, and those of single columns whose sets would be too large.
    """
    derived_features = _list_derived_features(model)
    code_counts = {
        derived.feature: _count_set_codes(derived, model)
        for derived in derived_features
        if derived.encoder.keys is None
    }
    while sum(code_counts.values()) > MAX_EXPORTED_CODES:
        del code_counts[max(code_counts, key=code_counts.__getitem__)]
    schema, columns = model.schema, {}
    name_counts = Counter(schema.feature_names or ())
    for feature, encoder, statistic, _ in derived_features:
        if feature not in code_counts:
            sources = ",".join(map(schema.get_feature_name, encoder.source_features))
            name = f"{encoder.statistic_names[statistic]}({sources})"
            name_counts[name] += 1  # a continued model can have several encoders of one column
            columns[name if name_counts[name] == 1 else f"{name}#{name_counts[name]}"] = feature
    return columns


def convert_derived_splits(model: BoostedModel, extra_features: list[int]) -> TreeEnsemble:
    """Return equivalent trees whose features are the table's, followed by `extra_features`.

    Any other derived split becomes the set of the categories that do not go where missing values
    go. The sets are too large for the prediction kernels.
    """
    trees = model.trees
    if not model.encoders:
        return trees
    nodes = {name: column.copy() for name, column in trees.nodes.items()}
    code_sets = np.split(trees.category_codes, nodes["categories"].cumsum()[:-1])
    left_children = nodes["left"] + np.repeat(trees.starts[:-1], np.diff(trees.starts))
    order = np.arange(len(left_children))
    for derived in _list_derived_features(model):
        splits = derived.splits
        if derived.feature in extra_features:
            extra_index = extra_features.index(derived.feature)
            nodes["feature"][splits] = model.schema.feature_count + extra_index
            continue
        missing_value, code_values = _get_category_values(derived, model)
        thresholds = nodes["threshold"][splits]
        sets_by_threshold = {
            threshold: np.flatnonzero((code_values < threshold) != (missing_value < threshold))
            for threshold in np.unique(thresholds)
        }
        for split, threshold in zip(splits, thresholds, strict=True):
            code_sets[split] = sets_by_threshold[threshold]
            nodes["categories"][split] = len(code_sets[split])
        nodes["feature"][splits] = derived.encoder.source_features[0]
        nodes["missing_left"][splits] = 1
        # A split whose set is empty stays numerical, and this threshold sends all codes left.
        nodes["threshold"][splits] = np.where(nodes["categories"][splits], 0, np.inf)
        swapped = left_children[splits[missing_value >= thresholds]]
        order[swapped], order[swapped + 1] = swapped + 1, swapped
    codes = np.concatenate([code_sets[node] for node in order], dtype=np.int32)
    nodes = {name: column[order] for name, column in nodes.items()}
    return replace(trees, nodes=nodes, category_codes=codes)


def _list_derived_features(model: BoostedModel) -> list[_DerivedFeature]:
    """Return the derived features that have a split."""
    statistics = [
        (encoder, statistic)
        for encoder in model.encoders
        for statistic in range(len(encoder.statistic_names))
    ]
    return [
        _DerivedFeature(feature, encoder, statistic, splits)
        for feature, (encoder, statistic) in enumerate(statistics, model.schema.feature_count)
        if len(splits := np.flatnonzero(model.trees.nodes["feature"] == feature))
    ]


def _get_category_values(
    derived: _DerivedFeature, model: BoostedModel
) -> tuple[np.float32, np.ndarray]:
    """Return the statistic of a missing value, and that of each code of a single column."""
    values = derived.encoder.values[:, derived.statistic]
    labels = model.schema.categories[derived.encoder.source_features[0]]
    added_count = len(labels) - derived.encoder.category_counts[0]  # by runs that continued it
    return values[0], np.pad(values[1:], (0, added_count), constant_values=values[0])


def _count_set_codes(derived: _DerivedFeature, model: BoostedModel) -> int:
    """Return the total size of the sets that replace the splits on `derived`."""
    missing_value, code_values = _get_category_values(derived, model)
    thresholds = model.trees.nodes["threshold"][derived.splits]
    left_counts = np.sort(code_values).searchsorted(thresholds)
    is_missing_left = missing_value < thresholds
    return int(np.where(is_missing_left, len(code_values) - left_counts, left_counts).sum())
