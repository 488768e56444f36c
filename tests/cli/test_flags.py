"""Flags and TOML keys: which are given, how their values convert, and the errors for others."""

from pathlib import Path

import pytest
import typer

from hpcembed import InputError
from hpcembed.cli.flags import add_option_flags, format_usage_error
from hpcembed.embedding.options import LineOptions
from hpcembed.runtime.options import find_inherited_values, validate_options
from hpcembed.trees.options import TreeOptions


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_keywords(options_class, flags="", config=""):
    app, received = typer.Typer(add_completion=False, rich_markup_mode=None), []

    @app.command("train")
    @add_option_flags(options_class)
    def train(target: str = "", *, options: dict) -> None:
        received.append(options_class(**options))

    Path("run.toml").write_text(config)
    app(["--config", "run.toml", *flags.split()], prog_name="train", standalone_mode=False)
    return received[0] if received else None


def test_only_options_that_are_not_given_are_inherited():
    params = {"learning_rate": 0.02, "l1": 3, "l2": 5, "method": "exact", "monotone": "a=1"}
    config = "l2 = 1.0\nmethod = 'hist'\nmonotone = []"
    keywords = parse_keywords(TreeOptions, "--learning-rate 0.3", config)
    assert find_inherited_values(keywords, params) == {"l1": 3}
    keywords = parse_keywords(LineOptions, "--weighted")
    assert find_inherited_values(keywords, {"weighted": False, "order": 2}) == {"order": 2}


@pytest.mark.parametrize(
    ("flags", "config"),
    [
        ("--interaction-constraints a,b --interaction-constraints c", ""),
        ('--interaction-constraints [["a","b"],["c"]]', "interaction-constraints = 'd'"),
        ("", "interaction-constraints = [['a', 'b'], ['c']]"),
        ("", """interaction_constraints = '[["a", "b"], ["c"]]'"""),
    ],
)
def test_interaction_groups_from_flags_and_toml(flags, config):
    options = validate_options(parse_keywords(TreeOptions, flags, config))
    assert options.interaction_constraints == '[["a", "b"], ["c"]]'


def test_toml_values_convert_as_keywords_and_flags_override_them():
    config = "columns = ['user id', 2]\nsamples = 1e9\norder = 2\ndim = 8\nweighted = 'no'"
    options = validate_options(parse_keywords(LineOptions, "--dim 128", config))
    assert (options.columns, options.samples, options.order) == ("user id,2", 10**9, 2)
    assert (options.dim, options.weighted) == (128, False)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("rounds = 2.5", "run.toml: rounds must be an integer, not 2.5"),
        ("checkpoint = ''", "checkpoint must be a path, not ''"),
        ("init = []", "init must be a path"),
        ("target = ['a', 'b']", "target must be a single value"),
        ("num_leaves = 3", "'num_leaves' is not an option of train; use max-leaves"),
    ],
)
def test_invalid_toml_entry_is_named(config, message):
    with pytest.raises(InputError, match=message):
        parse_keywords(TreeOptions, config=config)


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--n-estimators", "use --rounds"),
        ("--max_depth", "use --max-depth"),
        ("--subsampel", "did you mean --subsample?"),
    ],
)
def test_unknown_flag_names_its_replacement(flag, advice):
    with pytest.raises(typer.TyperException) as error:
        parse_keywords(TreeOptions, f"{flag} 1")
    assert format_usage_error(error.value) == f"No such option: {flag}; {advice}"


def test_help_shows_the_default_of_an_inherited_option(capsys):
    parse_keywords(TreeOptions, "--help")
    text = " ".join(capsys.readouterr().out.split())
    assert "(XGBoost's alpha). Inherited from init. [default: 0.0]" in text
    assert "By default automatic, or 0.3 on fixed settings. Inherited from init." in text
