"""Mutated files give a result or a documented error: no other exception, crash or hang."""

import itertools
import os
import time
from fnmatch import fnmatch

import pytest
from support.fuzzing.runner import UNMUTATED_SEED, Fuzzer
from support.fuzzing.targets import TARGETS

FUZZ_SECONDS = float(os.environ.get("HPCEMBED_TEST_FUZZ_SECONDS", 0))
FIRST_SEED = int(os.environ.get("HPCEMBED_TEST_FUZZ_SEED", 1))
TARGET_PATTERN = os.environ.get("HPCEMBED_TEST_FUZZ_TARGETS", "*")
FIXED_SEEDS = [UNMUTATED_SEED, 1, 2]


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    with Fuzzer(tmp_path_factory.mktemp("fuzz")) as instance:
        yield instance


@pytest.mark.skipif(FUZZ_SECONDS > 0, reason="HPCEMBED_TEST_FUZZ_SECONDS selects other seeds")
@pytest.mark.parametrize("target_name", TARGETS)
def test_fixed_seeds_have_no_findings(fuzzer, target_name):
    reports = [report for seed in FIXED_SEEDS for report in fuzzer.run_case(target_name, seed)]
    assert not reports, "\n".join(reports)


@pytest.mark.skipif(not FUZZ_SECONDS, reason="HPCEMBED_TEST_FUZZ_SECONDS is not set")
@pytest.mark.timeout(0)  # each case has a timeout
def test_timed_run_has_no_findings(fuzzer, capsys):
    target_names = [name for name in TARGETS if fnmatch(name, TARGET_PATTERN)]
    assert target_names, f"no target matches {TARGET_PATTERN!r}"
    for target_name in target_names:
        fuzzer.run_case(target_name, UNMUTATED_SEED)
    deadline = time.monotonic() + FUZZ_SECONDS
    for seed in itertools.count(FIRST_SEED):
        for target_name in target_names:
            fuzzer.run_case(target_name, seed)
        if time.monotonic() >= deadline:
            break
    with capsys.disabled():
        print(f"\nseeds {FIRST_SEED} to {seed}\n{fuzzer.format_summary()}")
    assert not list(fuzzer.finding_counts)
