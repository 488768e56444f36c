"""The result of a job step, including combinations of exit codes that depend on timing."""

import pytest

from hpcembed.runtime.slurm.steps import Action, classify_exit


@pytest.mark.parametrize(
    ("srun_code", "reported_codes", "expected"),
    [
        (0, set(), (Action.EXIT, 0)),
        (0, {1}, (Action.EXIT, 1)),
        (137, {2}, (Action.EXIT, 2)),
        (137, {1, 69}, (Action.EXIT, 1)),
        (75, {1, 75}, (Action.EXIT, 1)),
        (1, {253, 69}, (Action.EXIT, 253)),
        (137, {75}, (Action.REQUEUE, 75)),
        (138, set(), (Action.REQUEUE, 75)),
        (137, {69}, (Action.RETRY, 69)),
        (1, set(), (Action.RETRY, 1)),
        (137, set(), (Action.RETRY, 137)),
    ],
)
def test_reported_codes_take_precedence_over_that_of_srun(srun_code, reported_codes, expected):
    assert classify_exit(srun_code, reported_codes) == expected
