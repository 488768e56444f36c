"""Option values of other types than the declared one."""

from dataclasses import fields
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas
import pytest

from hpcembed import InputError, Line
from hpcembed.embedding.evaluation.options import EvaluationOptions
from hpcembed.embedding.options import LineOptions, Node2VecOptions, Word2VecOptions
from hpcembed.runtime.options import serialize_options, validate_options
from hpcembed.sampling.options import SampleOptions
from hpcembed.trees.options import TreeOptions

VALUES = [
    *(None, True, 0, 2, 2.0, 0.5, -1, 10**400, float("nan"), Fraction(1, 2)),
    *("", "2", b"a", Path("a"), [], (), {}, {1}, ["0", "1"], (0, 1), {"a": 1}, [[1]], [None]),
    *(np.int8(2), np.float32(2), np.True_, np.str_("auto"), np.dtype("int32"), np.array(2)),
    *(np.array([]), np.array([0, 1]), np.array(["a", "b"]), np.ones((2, 2)), pandas.Series([1])),
]


@pytest.mark.parametrize(
    "options_class",
    [TreeOptions, Word2VecOptions, LineOptions, Node2VecOptions, EvaluationOptions, SampleOptions],
)
def test_every_value_is_storable_or_raises_an_error_that_names_the_option(options_class):
    for option in fields(options_class):
        for value in VALUES:
            try:
                options = validate_options(options_class(**{option.name: value}))
            except InputError as error:
                assert str(error).startswith(f"{option.name} must "), (option.name, value)
            else:
                stored_value = serialize_options(options)[option.name]
                assert isinstance(stored_value, str | int | float | None), (option.name, value)


@pytest.mark.parametrize(
    ("options_class", "name", "value", "expected"),
    [
        (LineOptions, "columns", ("user", 2), "user,2"),
        (LineOptions, "columns", np.array([1, 0]), "1,0"),
        (LineOptions, "columns", [], None),
        (LineOptions, "samples", 1e9, 10**9),
        (LineOptions, "order", 2.0, 2),
        (LineOptions, "dim", np.int8(100), 100),
        (LineOptions, "dim", None, 128),
        (TreeOptions, "monotone", [], None),
        (TreeOptions, "monotone", "", None),
        (TreeOptions, "monotone", pandas.Series({"b": 1}), "{'b': 1.0}"),
        (TreeOptions, "metric", np.array(["auc", "accuracy"]), "auc,accuracy"),
        (SampleOptions, "dtype", np.dtype("int32"), "int32"),
    ],
)
def test_value_is_converted(options_class, name, value, expected):
    actual = getattr(validate_options(options_class(**{name: value})), name)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dataset": ""}, "dataset must be a non-empty string, not ''"),
        ({"checkpoint": ""}, "checkpoint must be a path, not ''"),
        ({"rounds": True}, "rounds must be an integer, not True"),
        ({"header": 0}, "header must be True or False, not the row number 0"),
    ],
)
def test_error_names_the_problem(keywords, message):
    with pytest.raises(InputError, match=message):
        validate_options(TreeOptions(**keywords))


def test_list_of_columns_selects_the_endpoints(tmp_path):
    (tmp_path / "edges.txt").write_text("1 2 7\n2 3 8\n")
    vectors = Line(columns=["0", "2"], dim=2, samples=10, device="cpu").fit(tmp_path / "edges.txt")
    assert sorted(vectors) == ["1", "2", "7", "8"]
