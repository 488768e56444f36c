"""Atomic replacement of output files."""

import os
import stat

import h5py
import numpy as np
import pytest
from support.processes import run_cli

import hpcembed
from hpcembed.runtime.training.history import History
from hpcembed.storage.atomic import write_atomically
from hpcembed.storage.results import Result, read_result, write_result


def test_failed_write_preserves_output_and_removes_temporary_files(tmp_path):
    output_path = tmp_path / "result"
    output_path.write_text("old")
    with pytest.raises(OSError, match="disk full"), write_atomically(output_path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("disk full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_open_reader_is_unaffected_by_replacement(tmp_path):
    path = tmp_path / "x.h5"

    def write_value(value):
        write_result(path, Result("test", {"x": np.array([value])}, {}, History()))

    write_value(1)
    with h5py.File(path) as reader:
        write_value(2)
        assert reader["x"][0] == 1
    assert read_result(path, "test").datasets["x"] == [2]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_replaced_file_keeps_its_mode_and_is_private_while_written(tmp_path, mode):
    output_path = tmp_path / "result"
    output_path.touch()
    output_path.chmod(mode)
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert (output_path.read_text(), stat.S_IMODE(output_path.stat().st_mode)) == ("new", mode)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_replaced_file_keeps_its_owner_and_group(tmp_path):
    output_path = tmp_path / "s.h5"
    output_path.touch()
    os.chown(output_path, 1234, 5678)
    hpcembed.sample(9, 2, output=output_path, device="cpu")
    assert (output_path.stat().st_uid, output_path.stat().st_gid) == (1234, 5678)


def test_output_with_final_slash_is_rejected(tmp_path):
    output = f"{tmp_path}/new/"
    estimator = hpcembed.Word2Vec(min_count=1, sample=0, dim=4, device="cpu")
    vectors = estimator.fit([["a", "b"]] * 9)
    for write_output in (
        lambda: estimator.fit([["a", "b"]], output=output),
        lambda: vectors.save(output),
        lambda: vectors.export(output, "text"),
        lambda: hpcembed.sample(9, 2, output=output, device="cpu"),
    ):
        with pytest.raises(hpcembed.InputError, match="new/: it names a directory"):
            write_output()
    process = run_cli("sample", "--population", 9, "--count", 2, "-o", output, expected_exit_code=2)
    assert "new/: it names a directory" in process.stderr
    assert not list(tmp_path.iterdir())
