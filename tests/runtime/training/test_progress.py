import logging
import sys
from dataclasses import replace

import pytest

from hpcembed.runtime.context import open_context
from hpcembed.runtime.options import Options
from hpcembed.runtime.training.callbacks import TrainingState
from hpcembed.runtime.training.loop import run_rounds
from hpcembed.runtime.training.progress import ProgressSpec

SPEC = ProgressSpec("epoch", 2, 3, "words", 100)


@pytest.fixture
def context():
    with open_context(Options(device="cpu"), None) as context:
        yield context


def test_each_iteration_is_logged_with_its_phase_seconds(context, caplog):
    spec = ProgressSpec("epoch", 30, 2, "words", 100, {"merging": ["one", "two"]})
    context.timings.seconds["read"] = 9.0

    def run_round(index):
        context.timings.seconds.update(one=index + 1, two=(index + 1) / 4)
        return 0.5, 1

    with caplog.at_level("INFO", "hpcembed"):
        run_rounds(context, spec, run_round, TrainingState())
    assert [line.split("seconds: ")[1] for line in caplog.messages] == ["merging 2.50"] * 30


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_a_bar_on_a_terminal_and_lines_in_a_log(
    context, monkeypatch, caplog, capsys, is_terminal
):
    caplog.set_level(logging.INFO, "hpcembed")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("COLUMNS", "120")
    run_rounds(context, SPEC, lambda _: (0.25, 1), TrainingState())
    assert len(caplog.messages) == (0 if is_terminal else 2)
    output = capsys.readouterr().err if is_terminal else caplog.text
    assert "epoch 2/2  100%  loss 0.25" in output
    assert "words/s  0:00:00 left" in output


def test_long_run_logs_ten_lines_with_validation_scores(context, caplog):
    state = TrainingState(scores={"auc": 0.75})
    with caplog.at_level("INFO", "hpcembed"):
        run_rounds(context, replace(SPEC, iteration_count=100), lambda _: (0.25, 1), state)
    assert len(caplog.messages) == 10
    assert "epoch 100/100  100%  loss 0.25  auc 0.75  " in caplog.messages[-1]
