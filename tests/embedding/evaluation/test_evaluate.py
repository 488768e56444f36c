"""The errors and the docstring of `evaluate`."""

from dataclasses import fields

import pytest
from support.datasets import make_random_vectors

from hpcembed import InputError, evaluate
from hpcembed.embedding.evaluation.options import EvaluationOptions


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("analogies", ": one\nw1 w2 w3\n", "line 2: an analogy must have four words"),
        ("analogies", "a b c d\n", "only 0 of the 1 analogies"),
        ("pairs", "w1 w2 1\nw1 w3 high\n", "line 2: the rating is not a finite number"),
        ("pairs", "w1 w2 1\nw1 w3 1\n", "ratings of the pairs are all equal to 1"),
        ("labels", "w1 a\nw2 a\n", "at least 2 labels"),
        ("labels", "w1 0 1\nw2 1 0\nw3 0 1\n", "every key has every label"),
        ("labels", "w1 1 a\nw2 2 a\nw3 3 b\n", "a column of IDs"),
        ("links", "a b\n", "no edge in .* connects two nodes that have vectors"),
        ("links", "w1 w1\n", "none of the 1 links"),
        ("graph", "w1 w2\n", "nothing to score"),
    ],
)
def test_invalid_input_raises_descriptive_error(tmp_path, option, text, message):
    (tmp_path / "input").write_text(text)
    with pytest.raises(InputError, match=message):
        evaluate(make_random_vectors(), device="cpu", **{option: tmp_path / "input"})


def test_docstring_lists_every_option():
    assert all(f"\n{option.name} : " in evaluate.__doc__ for option in fields(EvaluationOptions))
