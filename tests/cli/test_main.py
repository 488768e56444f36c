"""The entry point: help text, start-up imports, error messages and exit codes."""

import re

import pytest
from support.processes import run_cli, run_python


def test_help_lists_every_command():
    commands = re.findall(r"^  (\w+) ", run_cli("--help").stdout.split("Commands:")[1], re.M)
    expected = "doctor word2vec line node2vec similar evaluate inspect export sample boost predict"
    assert commands == expected.split()


def test_help_imports_no_numerical_library():
    import_log = run_python("-X", "importtime", "-m", "hpcembed", "boost", "--help").stderr
    assert " typer\n" in import_log and " numpy\n" not in import_log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "out.h5"], "line 52: 'oops'"),
        (["-o", "table.csv"], "one of the inputs"),
        (["-o", "out.h5", "--checkpoint", "table.csv"], "one of the inputs"),
        (["-o", "out.checkpoint.h5"], "reserved for checkpoints"),
        (["-o", "run.toml"], "exists and is not an HDF5 file"),
        (["-o", "missing/out.h5"], "does not exist"),
        (["-o", "out.h5", "--rounds", "0"], "rounds must be at least 1"),
        (["-o", "out.h5", "--rounds", "many"], "Invalid value for '--rounds'"),
        (["-o", "out.h5", "--config", "run.toml"], "'depth' is not an option of boost"),
    ],
)
def test_invalid_input_exits_2_with_one_message_and_modifies_no_file(
    tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    files = {
        "table.csv": "a,y\n" + "1,2\n" * 50 + "oops,2\n",
        "out.h5": "old",
        "run.toml": "depth=3",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = ["boost", "table.csv", "--target", "y", *arguments]
    log = run_cli(*command, rank_count=2, expected_exit_code=2).stderr
    assert log.count(message) == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
