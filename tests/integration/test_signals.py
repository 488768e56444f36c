"""Jobs that receive signals, are killed, or are started twice."""

import os
import signal
import time

import h5py
import numpy as np
import pytest
from support import datasets
from support.processes import (
    DEFAULT_MPI,
    BackgroundJob,
    find_rank_pids,
    parametrize_mpi,
    run_cli,
    wait_until,
)

from hpcembed import load

KILL_SEEDS = range(int(os.environ.get("HPCEMBED_TEST_KILLS", 3)))
COMMANDS_BY_SEED = ["boost", "word2vec", "boost", "line", "boost", "node2vec"]
EMBEDDING_FLAGS = {"word2vec": ["--sample", 0], "node2vec": ["--walks", 2], "line": []}


class TrainingRun:
    """A command that trains for about a second, and writes a checkpoint after every round."""

    def __init__(self, directory, command, device):
        self.directory = directory
        self.input = directory / "input"
        self.output = directory / "out.h5"
        self.checkpoint = directory / "out.checkpoint.h5"
        self.lock_file = directory / ".out.h5.claimed.lock"
        flags = ["--device", device, "--checkpoint-every", 0]
        if command == "boost":
            self._table = datasets.make_table("binary", 5000)
            self._options = {"rounds": 80, "subsample": 0.8, "device": device}
            datasets.write_csv_table(self.input, *self._table)
            flags += ["--target", "y", "--rounds", 80, "--subsample", 0.8]
        else:
            is_text = command == "word2vec"
            lines = datasets.make_topic_sentences() if is_text else datasets.make_community_edges()
            datasets.write_sentences(self.input, lines)
            flags += ["--dim", 32, "--rounds-per-epoch", 16, *EMBEDDING_FLAGS[command]]
        self.arguments = [command, self.input, *flags]

    def start_job(self, **launch_options):
        return BackgroundJob(*self.arguments, output=self.output, **launch_options)

    def run_to_completion(self, **launch_options):
        """Run the command, check its result and that no other file remains, and return its log."""
        log = run_cli(*self.arguments, "-o", self.output, **launch_options).stderr
        assert sorted(self.directory.iterdir()) == [self.input, self.output]
        self.check_result()
        return log

    def check_result(self):
        model = load(self.output)
        if self.arguments[0] == "boost":
            expected = datasets.make_tree_estimator("binary", **self._options).fit(*self._table)
            datasets.assert_models_bitwise_equal(model.forest_, expected.forest_)
        else:
            assert len(model.history.loss) == 5 and datasets.compute_topic_purity(model) > 0.9


def has_temporary_file(directory):
    return any(directory.glob(".*.part"))


@pytest.mark.parametrize(
    ("command", "signal_number", "rank_count", "mpi"),
    [
        ("word2vec", signal.SIGINT, None, DEFAULT_MPI),
        ("boost", signal.SIGTERM, 2, "mpich"),
        ("line", signal.SIGINT, 2, "mpich"),
        ("node2vec", signal.SIGUSR1, 2, "openmpi"),
    ],
)
def test_signal_exits_75_and_the_same_command_resumes(
    tmp_path, device, command, signal_number, rank_count, mpi
):
    run = TrainingRun(tmp_path, command, device)
    with run.start_job(rank_count=rank_count, mpi=mpi) as job:
        job.wait_for(run.checkpoint.exists)
        # Some Open MPI versions do not forward signals, and a signal to any rank must suffice.
        pid = find_rank_pids(run.output)[-1] if mpi == "openmpi" else job.process.pid
        os.kill(pid, signal_number)
        exit_code, log = job.wait_for_exit()
    assert exit_code == 75, log
    assert log.count("run the same command again") == 1
    assert sorted(tmp_path.iterdir()) == [run.input, run.checkpoint]
    with h5py.File(run.checkpoint):  # an open reader must not block the job
        assert "resuming from" in run.run_to_completion(rank_count=None if rank_count else 2)


@pytest.mark.parametrize("signal_number", [signal.SIGUSR1, signal.SIGTERM])
def test_signal_before_the_first_round_exits_75(tmp_path, signal_number):
    run = TrainingRun(tmp_path, "boost", "cpu")
    with run.start_job() as job:
        job.wait_for(run.lock_file.exists)
        job.process.send_signal(signal_number)
        assert job.wait_for_exit().exit_code == 75
    run.run_to_completion()


def test_sigterm_terminates_a_rank_that_is_blocked_in_mpi(tmp_path):
    run = TrainingRun(tmp_path, "boost", "cpu")
    with run.start_job(rank_count=2) as job:
        job.wait_for(run.lock_file.exists)
        suspended_pid, blocked_pid = find_rank_pids(run.output)
        os.kill(suspended_pid, signal.SIGSTOP)
        time.sleep(0.5)
        os.kill(blocked_pid, signal.SIGTERM)
        wait_until(lambda: blocked_pid not in find_rank_pids(run.output), timeout=10)


def test_sigint_terminates_a_command_without_checkpoints_and_removes_its_files(tmp_path):
    flags = ["--population", "1e12", "--count", "2e8", "--device", "cpu"]
    with BackgroundJob("sample", *flags, output=tmp_path / "out.h5") as job:
        job.wait_for(lambda: has_temporary_file(tmp_path))
        job.process.send_signal(signal.SIGINT)
        assert job.wait_for_exit().exit_code == 128 + signal.SIGINT
    assert not any(tmp_path.iterdir())


def test_second_job_with_the_same_output_is_rejected(tmp_path):
    run = TrainingRun(tmp_path, "word2vec", "cpu")
    with run.start_job() as job:
        job.wait_for(run.checkpoint.exists)
        job.process.send_signal(signal.SIGSTOP)
        log = run_cli(*run.arguments, "-o", run.output, expected_exit_code=2).stderr
        job.process.send_signal(signal.SIGCONT)
        assert f"process {job.process.pid} on " in log
        assert job.wait_for_exit().exit_code == 0
    assert datasets.compute_topic_purity(load(run.output)) > 0.9


def test_checkpoint_in_the_input_directory_is_not_read_as_input(tmp_path):
    run = TrainingRun(tmp_path, "word2vec", "cpu")
    run.arguments[1] = tmp_path
    with run.start_job() as job:
        job.wait_for(run.checkpoint.exists)
    assert "resuming from" in run.run_to_completion()


@parametrize_mpi
@pytest.mark.parametrize("seed", KILL_SEEDS)
def test_kill_at_a_random_time_preserves_output_and_checkpoint(
    tmp_path, device, mpi, seed, record_property
):
    rng = np.random.default_rng([seed, len(mpi)])
    run = TrainingRun(tmp_path, COMMANDS_BY_SEED[seed % len(COMMANDS_BY_SEED)], device)
    datasets.make_random_vectors().save(run.output)
    original_output = run.output.read_bytes()
    rank_count = int(rng.integers(1, 4))
    phase = rng.choice(["startup", "training", "write", "write"])
    with run.start_job(rank_count=rank_count, mpi=mpi) as job:
        job.wait_for(lambda: len(find_rank_pids(run.output)) == rank_count)
        killed_pids = rng.permutation(find_rank_pids(run.output))[: rng.choice([1, rank_count])]
        if phase != "startup":
            job.wait_for(run.checkpoint.exists)
        time.sleep(rng.uniform(0, 1 if phase == "startup" else 0.2))
        if phase == "write":
            job.wait_for(lambda: has_temporary_file(tmp_path))
        for pid in killed_pids:
            os.kill(pid, signal.SIGKILL)
        kill_time = time.monotonic()
        assert job.wait_for_exit(timeout=10).exit_code != 0
        remaining_seconds = kill_time + 10 - time.monotonic()
        wait_until(lambda: not find_rank_pids(run.output), timeout=remaining_seconds)
    record_property("seconds_to_exit", time.monotonic() - kill_time)
    record_property("killed_during_write", has_temporary_file(tmp_path))
    record_property("killed_ranks", f"{len(killed_pids)} of {rank_count}")

    if run.output.read_bytes() != original_output:  # the root finished before it was terminated
        run.check_result()
    had_checkpoint = run.checkpoint.exists()
    log = run.run_to_completion(rank_count=int(rng.integers(1, 4)), mpi=mpi)
    assert ("resuming from" in log) == had_checkpoint
