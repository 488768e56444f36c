"""The scripts in slurm/ and `hpcembed-srun`, on a real Slurm cluster."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from support import datasets
from support.processes import (
    MPI_LIBRARIES,
    build_environment,
    find_rank_pids,
    parametrize_mpi,
    wait_until,
)
from support.slurm import SCRIPT_DIRECTORY, start_cluster

from hpcembed import inspect, load
from hpcembed.runtime.slurm.jobs import get_job_id, is_near_time_limit
from hpcembed.runtime.slurm.mpi_plugins import get_mpi_environment

ROUND_COUNT = 150
BOOST_FLAGS = ["--rounds", ROUND_COUNT, "--device", "cpu"]
SAMPLE_ARGUMENTS = ["sample", "--count=5", "--population=100", "--device=cpu", "-o", "sample.h5"]
NOISE_PATTERN = "null byte|resource_tracker|leaked|Warning|Traceback|hpcembed-srun"
# A sitecustomize module, which makes some ranks of the job's first step fail.
FAULT_MODULE_TEMPLATE = """
import os

if os.environ.get("SLURM_STEP_ID") == "0" and int(os.environ["SLURM_PROCID"]) in {ranks}:
    from hpcembed.runtime import context, errors
    from hpcembed.runtime.distributed.transports import translate_transport_errors

    def fail(*_):
        from mpi4py import MPI
        {statement}

    context.Timings = fail
"""
# Each fault's statement, its failing ranks, and the job's exit code. Rank 1 is on the second node.
FAULTS = {
    "memory-one-rank": ("raise MemoryError('injected')", [1], 1),
    "input-one-rank": ("raise errors.InputError('injected')", [1], 2),
    "disk-all-ranks": ("raise OSError(28, 'injected')", [0, 1], 1),
    "transport-one-rank": (
        "with translate_transport_errors('nccl'): raise RuntimeError('injected')",
        [1],
        0,
    ),
    "mpi-all-ranks": ("raise MPI.Exception(MPI.ERR_OTHER)", [0, 1], 0),
    # What srun prints when a control group kills a rank. This cluster enforces no limits.
    "memory-limit": (
        "os.write(2, b'srun: error: node2: task 1: Out Of Memory\\n'); os._exit(1)",
        [0, 1],
        253,
    ),
    "library-abort": ("MPI.COMM_WORLD.Abort(1)", [1], 0),
}


@pytest.fixture(scope="module")
def slurm():
    with start_cluster() as client:
        yield client


@pytest.fixture
def job_directory(tmp_path, monkeypatch):
    """Return the working directory of the test's jobs, which contains table.csv."""
    monkeypatch.chdir(tmp_path)
    datasets.write_csv_table(tmp_path / "table.csv", *datasets.make_table("binary", 5000))
    return tmp_path


@pytest.fixture
def start_boost_job(slurm, job_directory):
    """Return a function that submits a 2-rank job and waits for its first checkpoint."""

    def start_job(script, *extra_flags, mpi):
        flags = ["--nodes=1", "--ntasks-per-node=2", *extra_flags]
        arguments = ["boost", "table.csv", "--target", "y", *BOOST_FLAGS]
        arguments += ["--config", "options.toml", "-o", job_directory / "model.h5"]
        Path("options.toml").write_text("checkpoint-every = 0")
        job_id = slurm.submit_job(script, flags, arguments, mpi)
        wait_until((job_directory / "model.checkpoint.h5").exists)
        # Only the first attempt must be slow enough to interrupt. A restart skips those writes.
        Path("options.toml").write_text("")
        return job_id

    return start_job


def assert_equals_uninterrupted_run(job, expected_restarts):
    assert (job["JobState"], job["Restarts"]) == ("COMPLETED", str(expected_restarts)), job["log"]
    assert job["log"].count("ranks: 2") == 2 and job["log"].count("resuming from") == 1
    assert not re.search(NOISE_PATTERN, job["log"])
    expected = datasets.make_tree_estimator("binary", rounds=ROUND_COUNT, device="cpu")
    expected.fit("table.csv", "y")
    datasets.assert_models_bitwise_equal(load("model.h5").forest_, expected.forest_)
    assert not Path("model.checkpoint.h5").exists()


@pytest.mark.parametrize(
    ("script", "signal_name", "mpi"),
    [("cpu-node.sbatch", "USR1", "mpich"), ("gpu-nodes.sbatch", "TERM", "openmpi")],
)
def test_signalled_job_is_requeued_and_completes(slurm, start_boost_job, script, signal_name, mpi):
    """Slurm sends USR1 before the time limit, and TERM on preemption."""
    job_id = start_boost_job(script, mpi=mpi)
    slurm.run_command("scancel", f"--signal={signal_name}", f"{job_id}.0")
    assert_equals_uninterrupted_run(slurm.wait_for_job(job_id), expected_restarts=1)


def test_signal_to_the_batch_script_stops_and_requeues_the_job(slurm, start_boost_job):
    """With --signal=B:USR1, Slurm signals only the script."""
    job_id = start_boost_job("cpu-node.sbatch", mpi=None)
    slurm.run_command("scancel", "--batch", "--signal=USR1", job_id)
    wait_until(
        lambda: "Restarts=1" in slurm.run_command("scontrol", "show", "job", job_id).stdout, 30
    )
    slurm.run_command("scancel", job_id)
    assert "stopped after round" in slurm.wait_for_job(job_id)["log"]


@parametrize_mpi
def test_job_resumes_in_the_same_allocation_after_a_rank_failure(
    slurm, start_boost_job, tmp_path, mpi
):
    job_id = start_boost_job("cpu-nodes.sbatch", mpi=mpi)
    pids = find_rank_pids(tmp_path / "model.h5")  # includes hpcembed-srun
    rank_pids = [pid for pid in pids if b"\0-m\0" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    os.kill(rank_pids[-1], signal.SIGKILL)
    wait_until(lambda: "a rank was lost" in Path(f"slurm-{job_id}.out").read_text(), timeout=10)
    assert_equals_uninterrupted_run(slurm.wait_for_job(job_id), expected_restarts=0)


def test_cancelled_job_writes_a_checkpoint_and_is_not_requeued(slurm, start_boost_job):
    job_id = start_boost_job("gpu-node.sbatch", "--gpus-per-node=2", mpi=None)
    slurm.run_command("scancel", job_id)
    job = slurm.wait_for_job(job_id)
    assert (job["JobState"], job["Restarts"]) == ("CANCELLED", "0")
    assert f"stopped after round {len(load('model.checkpoint.h5').forest_.trees)};" in job["log"]
    assert not re.search(NOISE_PATTERN, job["log"])


def test_invalid_input_fails_the_job_without_a_retry(slurm, tmp_path):
    arguments = ["word2vec", tmp_path / "missing", "-o", tmp_path / "words.h5"]
    job_id = slurm.submit_job("cpu-node.sbatch", [f"--chdir={tmp_path}"], arguments, mpi=None)
    job = slurm.wait_for_job(job_id)
    assert (job["JobState"], job["ExitCode"], job["Restarts"]) == ("FAILED", "2:0", "0")
    assert job["log"].count("no such file") == 1


@pytest.mark.parametrize(
    "names", [("SRUN_ERROR", "SLURM_STDERRMODE"), ("SRUN_OUTPUT", "SLURM_STDOUTMODE")]
)
def test_invalid_input_is_not_retried_if_srun_redirects_stderr(slurm, job_directory, names):
    """Slurm reads one of the two `names`, depending on its release."""
    flags = ["--export=ALL," + ",".join(f"{name}=step.log" for name in names)]
    arguments = ["word2vec", "missing", "-o", "words.h5"]
    job = slurm.wait_for_job(slurm.submit_job("cpu-node.sbatch", flags, arguments, mpi=None))
    assert job["ExitCode"] == "2:0"
    assert Path("step.log").read_text() == "error: missing: no such file\n"


@pytest.mark.parametrize(
    "script", sorted(SCRIPT_DIRECTORY.glob("*.sbatch")), ids=lambda path: path.name
)
def test_script_requests_the_time_limit_signal_and_appends_to_its_log(script):
    flags = re.findall(r"#SBATCH (\S+)", script.read_text())
    assert {"--signal=USR1@180", "--requeue", "--open-mode=append"} <= set(flags)


@parametrize_mpi
def test_doctor_passes_as_a_batch_job(slurm, tmp_path, mpi):
    flags = [f"--chdir={tmp_path}", "--ntasks-per-node=2"]
    job = slurm.wait_for_job(slurm.submit_job("cpu-node.sbatch", flags, ["doctor"], mpi))
    assert job["JobState"] == "COMPLETED"
    assert re.search(r"\n0 .* passed\n1 .* passed", job["log"])


@pytest.mark.parametrize(
    ("mpi", "plugin", "pattern"),
    [
        ("mpich", "none", "each is a single rank"),
        ("mpich", "pmix", "the launcher uses PMIx"),
        # Open MPI 4 aborts with its "direct launched" message before hpcembed can check.
        ("openmpi", "pmi2", "direct launched|each is a single rank"),
    ],
)
def test_incompatible_mpi_plugin_is_rejected(slurm, mpi, plugin, pattern):
    command = ["srun", "--ntasks=2", f"--mpi={plugin}", "hpcembed", "doctor"]
    process = slurm.run_command(*command, mpi=mpi)
    assert process.returncode and re.search(pattern, process.stderr)


def test_requeued_array_task_leaves_the_completed_task_untouched(slurm, job_directory):
    manual = (SCRIPT_DIRECTORY.parent / "docs/clusters.md").read_text()
    recipe = re.search(r"### Job arrays.*?```sh\n(.*?)\n```", manual, re.DOTALL)[1]
    recipe = re.sub(r"--array=\S+", "--array=1-2%1", recipe)  # task 2 starts after task 1 ends
    shutil.copytree(SCRIPT_DIRECTORY, "slurm")
    command = " ".join([recipe, *map(str, BOOST_FLAGS), "--checkpoint-every 0"])
    submission = slurm.run_command("bash", "-ec", command)
    array_id = submission.stdout.split()[-1]
    wait_until(Path("model-2.checkpoint.h5").exists)
    slurm.run_command("scancel", "--signal=USR1", f"{array_id}_2.0")
    completed_bytes = Path("model-1.h5").read_bytes()

    last_task = slurm.wait_for_job(f"{array_id}_2")
    assert last_task["JobId"] == last_task["ArrayJobId"]
    assert (last_task["JobState"], last_task["Restarts"]) == ("COMPLETED", "1"), last_task["log"]
    assert last_task["log"].count("resuming from") == 1
    first_task = slurm.wait_for_job(f"{array_id}_1")
    assert (first_task["JobState"], first_task["Restarts"]) == ("COMPLETED", "0")
    assert Path("model-1.h5").read_bytes() == completed_bytes
    assert inspect("model-2.h5")["provenance"]["slurm_job"] == f"{array_id}_2"


def test_time_left_is_that_of_the_array_task(slurm, tmp_path, monkeypatch):
    command = ["sbatch", "--parsable", f"--chdir={tmp_path}", "--array=1-2", "--time=60"]
    array_id = slurm.run_command(*command, "--hold", "--wrap=true").stdout.strip()
    slurm.run_command("scontrol", "update", f"JobId={array_id}_1", "TimeLimit=4")
    variables = slurm.variables | {"SLURM_JOB_ID": array_id, "SLURM_ARRAY_JOB_ID": array_id}
    results = []
    for task_id in ("1", "2"):
        for name, value in (variables | {"SLURM_ARRAY_TASK_ID": task_id}).items():
            monkeypatch.setenv(name, value)
        results.append(is_near_time_limit(get_job_id()))
    slurm.run_command("scancel", array_id)
    assert results == [True, False]


@pytest.fixture(scope="module", params=MPI_LIBRARIES)
def fault_job_ids(request, slurm, tmp_path_factory):
    """Submit a two-node job for each fault. They mostly wait for timeouts, so they run at once."""
    job_ids = {}
    for name, (statement, ranks, _) in FAULTS.items():
        directory = tmp_path_factory.mktemp(name)
        module = FAULT_MODULE_TEMPLATE.format(ranks=ranks, statement=statement)
        (directory / "sitecustomize.py").write_text(module)
        python_path = f"{directory}:{SCRIPT_DIRECTORY.parent}"
        flags = [f"--chdir={directory}", f"--export=ALL,PYTHONPATH={python_path}", "-c1"]
        arguments = [*SAMPLE_ARGUMENTS, "--threads=1"]
        job_ids[name] = slurm.submit_job("cpu-nodes.sbatch", flags, arguments, request.param)
    return job_ids


@pytest.mark.parametrize("fault", FAULTS)
def test_only_transient_failures_are_retried(slurm, fault_job_ids, fault):
    """A retry succeeds, because only the first attempt has the fault."""
    job = slurm.wait_for_job(fault_job_ids[fault])
    *_, expected_exit_code = FAULTS[fault]
    assert (job["ExitCode"], job["Restarts"]) == (f"{expected_exit_code}:0", "0"), job["log"]
    assert job["log"].count("in attempt") == (0 if expected_exit_code else 1)
    assert job["log"].count("injected") == FAULTS[fault][0].count("injected")
    assert not re.search(NOISE_PATTERN, job["log"])


def test_job_uses_the_installed_python_and_logs_only_the_command(slurm, job_directory):
    """The first python3 is unusable, and sbatch exports only the variables that it is given."""
    Path("python3").symlink_to(shutil.which("false"))
    environment = build_environment("openmpi") | slurm.variables
    environment["PATH"] = f"{job_directory}:{environment['PATH']}"
    names = ("PATH", "PYTHONPATH", "MPI4PY_LIBMPI", "SLURM_CONF")
    exports = ",".join(f"{name}={environment[name]}" for name in names if name in environment)
    flags = [f"--export={exports}"]
    job = slurm.wait_for_job(slurm.submit_job("cpu-nodes.sbatch", flags, SAMPLE_ARGUMENTS, None))
    assert re.fullmatch(
        r"device: .*ranks: 2.*\nseed: .*\nseconds: .*\nwrote sample.h5\n", job["log"]
    )


@pytest.mark.parametrize(
    ("mpi", "expected_variables"), [("openmpi", {}), ("mpich", {"SLURM_MPI_TYPE": "pmi2"})]
)
def test_site_default_plugin_is_kept_if_the_library_supports_it(
    slurm, monkeypatch, mpi, expected_variables
):
    for name, value in (build_environment(mpi) | slurm.variables).items():
        monkeypatch.setenv(name, value)
    with slurm.use_default_plugin("pmix"):
        assert get_mpi_environment() == expected_variables
