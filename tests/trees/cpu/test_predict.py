"""The branchless comparison of the CPU prediction kernel."""

import numpy as np
import pytest

from hpcembed.trees.cpu.predict import add_predictions
from hpcembed.trees.structs import CATEGORY_SET, PREDICT_NODE, PackedEnsemble


def make_stump(threshold, missing_left):
    """Return one split on feature 0, with the leaf values 0 on the left and 1 on the right."""
    nodes = np.zeros(3, PREDICT_NODE)
    nodes["feature"] = 0, -1, -1
    nodes["left"] = 1, -1, -1
    nodes["threshold_or_value"] = threshold, 0, 1
    nodes["missing_left_or_set"] = missing_left, 0, 0
    return PackedEnsemble(nodes, np.zeros(1, np.int32), np.empty(0, CATEGORY_SET))


@pytest.mark.parametrize("missing_left", [0, 1])
def test_special_floats_compare_correctly_with_each_other(missing_left):
    limits = np.finfo(np.float32)
    magnitudes = [0, limits.smallest_subnormal, 1, 1 + 2**-23, limits.max, np.inf]
    values = np.float32([np.nan, *np.outer([1, -1], magnitudes).flat])
    for threshold in values[1:]:
        margins = np.zeros((len(values), 1), np.float32)
        add_predictions(values[:, None].copy(), make_stump(threshold, missing_left), margins)
        expected = np.where(np.isnan(values), not missing_left, values >= threshold)
        assert np.array_equal(margins[:, 0], expected)
