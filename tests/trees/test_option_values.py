"""The accepted forms of `interaction_constraints`."""

import json

import numpy as np
import pytest

from hpcembed import InputError
from hpcembed.trees.option_values import format_interaction_groups


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a, b", [["a", "b"]]),
        (["a,b", "2"], [["a", "b"], ["2"]]),
        ("[[0, 1], [2, 3, 4]]", [[0, 1], [2, 3, 4]]),
        ([' [["a,b", "é"]]', "c"], [["a,b", "é"], ["c"]]),
        ((("a", np.int64(1)), range(2), {"z", "y"}), [["a", 1], [0, 1], ["y", "z"]]),
        (np.array([[0, 1], [1, 2]]), [[0, 1], [1, 2]]),
    ],
)
def test_every_form_gives_json_that_parses_to_itself(value, expected):
    text = format_interaction_groups(value)
    assert json.loads(text) == expected
    assert format_interaction_groups(text) == text


@pytest.mark.parametrize("value", ["", "[]", [], [""]])
def test_empty_value_means_no_constraints(value):
    assert format_interaction_groups(value) is None


@pytest.mark.parametrize(
    "value", [3, [0, 1], "[0, 1]", '["a", "b"]', "[[0, 1]", [[0.5]], [[True]], [[["a"]]], {"a": 1}]
)
def test_invalid_value_raises(value):
    with pytest.raises(InputError, match="interaction_constraints must be groups"):
        format_interaction_groups(value)
