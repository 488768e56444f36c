"""Output to open descriptors, pipes and devices."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import build_environment, build_python_command, run_cli, run_command

import hpcembed

LINES = "".join(f"line {index}\n" for index in range(50))


@pytest.fixture
def lines_path(tmp_path):
    (tmp_path / "lines.txt").write_text(LINES)
    return tmp_path / "lines.txt"


def run_with_redirection(arguments, redirection):
    """Run `hpcembed` between two `echo` commands, all with the shell's `redirection`."""
    command = shlex.join(build_python_command("-m", "hpcembed", *arguments))
    script = f"{{ echo before; {command}; status=$?; echo after; }} {redirection}; exit $status"
    return run_command(["bash", "-c", script], build_environment())


@pytest.mark.parametrize(
    ("output", "operator", "kept_text"), [("/dev/stdout", ">>", "earlier\n"), ("-", ">", "")]
)
def test_standard_output_is_appended_to_log(tmp_path, lines_path, output, operator, kept_text):
    log_path = tmp_path / "job.log"
    log_path.write_text("earlier\n")
    arguments = ["sample", lines_path, "--count", 50, "--device", "cpu", "-o", output]
    process = run_with_redirection(arguments, f"{operator} {log_path}")
    assert process.returncode == 0, process.stderr
    assert log_path.read_text() == f"{kept_text}before\n{LINES}after\n"
    assert {path.name for path in tmp_path.iterdir()} == {"lines.txt", "job.log"}


def test_hdf5_output_to_log_is_rejected(tmp_path):
    arguments = ["sample", "--population", 9, "--count", 2, "-o", "/dev/stdout"]
    process = run_with_redirection(arguments, f"> {tmp_path}/job.h5")
    assert (process.returncode, "must be a file, not a stream" in process.stderr) == (2, True)
    assert (tmp_path / "job.h5").read_text() == "before\nafter\n"


def test_lines_of_three_ranks_reach_pipe_in_order(lines_path):
    arguments = [lines_path, "--count", 50, "--device", "cpu", "-o", "/dev/stdout"]
    assert run_cli("sample", *arguments, rank_count=3).stdout == LINES


def test_predictions_reach_pipe_as_csv(tmp_path):
    table_path = tmp_path / "table.csv"
    table_path.write_text("x,y\n" + "1,0.5\n2,2.5\n" * 9)
    model = hpcembed.BoostedTreesRegressor(rounds=2, device="cpu").fit(table_path, "y")
    model.save(tmp_path / "model.h5")
    arguments = [tmp_path / "model.h5", table_path, "--score", "--device", "cpu", "-o", "-"]
    header, *rows = run_cli("predict", *arguments).stdout.splitlines()
    assert (header, list(map(float, rows))) == ('"prediction"', model.predict(table_path).tolist())


def test_export_to_descriptor_and_named_pipe(tmp_path):
    vectors = hpcembed.Word2Vec(min_count=1, sample=0, dim=4, device="cpu").fit([["a", "b"]] * 9)
    expected = vectors.export(tmp_path / "words.txt")[0].read_text()
    with (tmp_path / "job.log").open("w") as log:
        print("earlier", file=log, flush=True)
        vectors.export(f"/dev/fd/{log.fileno()}", "text")
    assert (tmp_path / "job.log").read_text() == f"earlier\n{expected}"
    os.mkfifo(tmp_path / "pipe.txt")
    with ThreadPoolExecutor(1) as pool:
        export = pool.submit(vectors.export, tmp_path / "pipe.txt")
        assert (tmp_path / "pipe.txt").read_text() == expected
        export.result()
