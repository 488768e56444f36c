"""The thresholds and feature names of a model, for a library that knows no number encodings."""

import logging

import numpy as np

from hpcembed.readers.precision.encoding import NumberEncoding, round_to_float32
from hpcembed.runtime.errors import InputError
from hpcembed.trees.model.boosted_model import BoostedModel

log = logging.getLogger("hpcembed")


def convert_thresholds(model: BoostedModel) -> tuple[np.ndarray, list[str]]:
    """Return each node's threshold for float32 input, and the feature names if there are any.

    An encoded feature takes its raw values if float32 can apply its splits to them. Otherwise its
    name becomes the formula of its input, so that raw input fails the library's check of the names.
    """
    schema, nodes = model.schema, model.trees.nodes
    thresholds = nodes["threshold"].copy()
    formulas = {}
    for feature, encoding in sorted(schema.number_encodings.items()):
        is_split = nodes["feature"] == feature
        is_date = feature in schema.date_encodings
        if not is_split.any():
            continue
        raw_thresholds = None if is_date else _decode_thresholds(thresholds[is_split], encoding)
        if raw_thresholds is not None:
            thresholds[is_split] = raw_thresholds
            continue
        shifted_thresholds = encoding.remove_separators(thresholds[is_split])
        name = schema.feature_names[feature] if schema.feature_names else f"f{feature}"
        if shifted_thresholds is None:
            raise InputError(
                f"cannot export the splits on feature {name!r}: they separate values that no "
                "origin and scale make distinct in float32; train with its sentinels in a column "
                "of their own, or pass it to --ignore"
            )
        thresholds[is_split] = shifted_thresholds
        formulas[feature] = encoding.format_expression(f"microseconds({name})" if is_date else name)
    if not formulas:
        return thresholds, schema.feature_names or []
    log.warning(
        "warning: float32 cannot resolve the raw values of some features, so the exported model "
        "expects these, computed without rounding: %s",
        ", ".join(formulas.values()),
    )
    names = schema.feature_names or [f"f{feature}" for feature in range(schema.feature_count)]
    return thresholds, [formulas.get(feature, name) for feature, name in enumerate(names)]


def _decode_thresholds(thresholds: np.ndarray, encoding: NumberEncoding) -> np.ndarray | None:
    """Return the float32 thresholds that split raw integers identically, or None if none do."""
    if not isinstance(encoding.origin, int):
        return None
    is_finite = np.isfinite(thresholds)
    # Find the least integer that each split sends to the right.
    low = np.full(len(thresholds), -(2.0**63), np.longdouble)
    high = np.full(len(thresholds), 2.0**63, np.longdouble)
    for _ in range(64):
        middle = (low + high) / 2
        goes_right = encoding.encode_values(middle) >= thresholds
        low, high = np.where(goes_right, low, middle), np.where(goes_right, middle, high)
    is_exact = (round_to_float32(low) < round_to_float32(high)) | ~is_finite
    return np.where(is_finite, round_to_float32(high), thresholds) if is_exact.all() else None
