"""The exit codes that ranks report through stderr."""

import pytest

from hpcembed.runtime.slurm.exit_reports import ENABLE_VARIABLE, report_exit_code, split_exit_report


@pytest.mark.parametrize(
    ("prefix", "expected_text"), [(b"", b""), (b" 12: ", b""), (b"unterminated", b"unterminated")]
)
def test_report_is_removed_from_its_line(monkeypatch, capfdbinary, prefix, expected_text):
    monkeypatch.setenv(ENABLE_VARIABLE, "1")
    report_exit_code(69)
    assert split_exit_report(prefix + capfdbinary.readouterr().err) == (expected_text, 69)


def test_nothing_is_reported_under_other_launchers(capfd):
    report_exit_code(1)
    assert capfd.readouterr().err == ""
