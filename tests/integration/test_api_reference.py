"""The docstrings of the public API, and the reference page that is generated from them."""

import inspect
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

import hpcembed


def import_generator():
    path = Path(__file__).parents[2] / "docs/generate_api.py"
    spec = spec_from_file_location(path.stem, path)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


generate_api = import_generator()


def collect_public_objects():
    """Return every public function, class, method and property by qualified name."""
    objects = {}
    for name in hpcembed.__all__:
        objects[name] = getattr(hpcembed, name)
        for member_name, member in generate_api.get_public_members(objects[name]).items():
            objects[f"{name}.{member_name}"] = member
    return objects


PUBLIC_OBJECTS = collect_public_objects()


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_documents_every_parameter(name):
    target = PUBLIC_OBJECTS[name]
    docstring = generate_api.parse_docstring(target)
    assert docstring.description
    entries = docstring.sections.get("Parameters", [])
    assert all(entry.description for entry in entries)

    parameters = generate_api.get_parameters(target)
    variadic = {item.name for item in parameters if item.kind is inspect.Parameter.VAR_KEYWORD}
    expected = {parameter.name for parameter in parameters} - variadic
    documented = {name.strip(" *") for entry in entries for name in entry.name.split(",")}
    assert expected <= documented
    # Additional entries are required for `**options`, and are stale otherwise.
    assert bool(documented - expected) == bool(variadic)


def test_parser_splits_numpydoc_sections_into_entries():
    def scale_values():
        """Scale the values.

        Parameters
        ----------
        values : list of float
            The values
            to scale.
        *factors
            The factors.

        Returns
        -------
        float
            The result.

        Notes
        -----
        Free text.
        """

    docstring = generate_api.parse_docstring(scale_values)
    assert docstring.description == "Scale the values.\n\nFree text."
    assert docstring.sections == {
        "Parameters": [
            ("values", "list of float", "The values to scale."),
            ("*factors", "", "The factors."),
        ],
        "Returns": [("", "float", "The result.")],
    }


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older versions format unions differently")
def test_reference_page_is_current():
    expected = generate_api.generate_page()
    assert generate_api.PAGE_PATH.read_text() == expected, "run `python docs/generate_api.py`"
