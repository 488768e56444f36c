from dataclasses import FrozenInstanceError

import pytest

import hpcembed
from hpcembed.embedding.options import LineOptions
from hpcembed.runtime.options import serialize_options, validate_options


def test_validated_options_are_a_frozen_snapshot_of_the_estimator():
    estimator = hpcembed.Line(dim=8, order="2")
    options = validate_options(estimator)
    estimator.dim = 16
    assert type(options) is LineOptions
    assert (options.dim, options.order) == (8, 2)
    with pytest.raises(FrozenInstanceError):
        options.dim = 16


def test_serialized_options_have_their_stored_form(tmp_path):
    params = serialize_options(hpcembed.Line(max_memory="2M", checkpoint=tmp_path, directed=1))
    assert params["max_memory"] == "2097152"
    assert params["checkpoint"] == str(tmp_path)
    assert params["directed"] is True


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dim": 2.5}, "dim must be an integer, not 2.5"),
        ({"threads": 0}, "threads must be at least 1, not 0"),
        ({"device": "gpu"}, "device must be one of auto, cuda, cpu, not 'gpu'"),
        ({"checkpoint": 3}, "checkpoint must be a path, not 3"),
    ],
)
def test_error_names_the_option_and_its_value(keywords, message):
    with pytest.raises(hpcembed.InputError, match=message):
        validate_options(hpcembed.Line(**keywords))


def test_docstring_is_generated_from_the_declarations():
    docstring = hpcembed.Line.__doc__
    assert "\ndevice : {'auto', 'cuda', 'cpu'}, default='auto'\n    Device to" in docstring
    assert "\ncheckpoint : str or path-like or None, default=None\n" in docstring
