"""Jobs in a real control group with a memory limit, as under Slurm's --mem."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.processes import build_environment, run_command

LIMIT_BYTES = 1 << 30
SCRIPT_HEADER = """
import os, re, sys
from pathlib import Path
import numpy as np
import pytest
import hpcembed
from hpcembed.runtime.devices.cpu import CpuDevice

def get_free_bytes():
    return CpuDevice(1).get_free_memory().unallocated_bytes

def allocate_all_but(free_bytes):
    usage = int(re.search(r"RssAnon:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
    return np.ones(int(sys.argv[3]) - usage - free_bytes, np.uint8)

disk_directory, tmpfs_directory = map(Path, sys.argv[1:3])
"""


def get_file_system_type(directory):
    return subprocess.check_output(["stat", "-fc", "%T", directory], text=True).strip()


@pytest.fixture
def cgroup_directory():
    """Yield a new child of this process's memory group, with a limit of `LIMIT_BYTES`."""
    membership = Path("/proc/self/cgroup").read_text()
    controller, group = max(re.findall(r":(memory)?:/(.*)", membership), default=("", ""))
    directory = Path("/sys/fs/cgroup", controller, group, f"hpcembed-test-{os.getpid()}")
    try:
        directory.mkdir()
    except OSError as error:
        pytest.skip(f"cannot create a control group: {error}")
    try:
        limit_path = directory / ("memory.limit_in_bytes" if controller else "memory.max")
        if not limit_path.exists():
            pytest.skip("the memory controller is not enabled for a child group")
        limit_path.write_text(str(LIMIT_BYTES))
        yield directory
    finally:
        directory.rmdir()


@pytest.fixture
def run_under_limit(cgroup_directory, tmp_path):
    """Yield a function that runs a script in the group, and fails if it is killed."""
    if get_file_system_type(tmp_path) == "tmpfs" or get_file_system_type("/dev/shm") != "tmpfs":
        pytest.skip("requires a temporary directory on a disk, and a tmpfs at /dev/shm")
    if len(Path("/proc/swaps").read_text().splitlines()) > 1:
        pytest.skip("requires a machine without swap")

    def run_script(script):
        command = ["sh", "-c", f'echo $$ > {cgroup_directory}/cgroup.procs && exec "$@"', "sh"]
        command += [sys.executable, "-c", SCRIPT_HEADER + script]
        process = run_command([*command, tmp_path, tmpfs_path, LIMIT_BYTES], build_environment())
        assert process.returncode == 0, process.stderr

    with tempfile.TemporaryDirectory(dir="/dev/shm") as tmpfs_path:
        yield run_script


def test_free_memory_excludes_arrays_and_tmpfs_but_not_page_cache(run_under_limit):
    run_under_limit("""
array = allocate_all_but(400 << 20)
assert get_free_bytes() == pytest.approx(400 << 20, abs=40 << 20)
(disk_directory / "input").write_bytes(array[: 200 << 20])
assert get_free_bytes() == pytest.approx(400 << 20, abs=40 << 20)
(tmpfs_directory / "input").write_bytes(array[: 100 << 20])
assert get_free_bytes() == pytest.approx(300 << 20, abs=40 << 20)
assert len(hpcembed.sample(10**9, 10**6, device="cpu")) == 10**6
""")


def test_jobs_that_do_not_fit_fail_instead_of_being_killed(run_under_limit):
    run_under_limit("""
import pyarrow as pa, pyarrow.parquet
from hpcembed.storage.scratch import SpillAllocator

sample, line, trees = hpcembed.sample, hpcembed.Line, hpcembed.BoostedTreesRegressor  # imports
table = pa.table({name: np.zeros(1 << 18) for name in "abcdefgy"})
pyarrow.parquet.write_table(table, disk_directory / "table.parquet")
for index in range(100):
    os.link(disk_directory / "table.parquet", disk_directory / f"part-{index}.parquet")
array = allocate_all_but(500 << 20)

with pytest.raises(hpcembed.InputError, match="cannot fit in the memory .*indices"):
    sample(10**12, 10**8, device="cpu")
with pytest.raises(hpcembed.InputError, match="free in memory, which the tmpfs"):
    sample(10**12, 10**8, output=tmpfs_directory / "sample.h5", device="cpu")
with pytest.raises(hpcembed.InputError, match="cannot fit in the memory .*the result"):
    line(dim=1024, order=1, device="cpu").fit(np.arange(50_000).reshape(-1, 2))
allocator = SpillAllocator(1000, tmpfs_directory)
with pytest.raises(hpcembed.InputError, match="which is a tmpfs"):
    allocator.allocate_array(200 << 20)
with pytest.raises(hpcembed.InputError, match="which is a tmpfs"):
    allocator.concatenate_chunks([np.ones(1 << 19, np.int32)] * 400, threads=1)
with pytest.raises(hpcembed.InputError, match="reading the input has used up the memory"):
    trees(device="cpu", threads=1).fit(disk_directory / "part-*.parquet", "y")
""")


def test_text_spills_if_other_data_fills_the_group(run_under_limit):
    run_under_limit("""
import io, logging

text_path = disk_directory / "text"
text_path.write_text("a b c d e f g h i j k l m n o p q r s t u v w x y\\n" * 40_000)
estimator = hpcembed.Word2Vec(dim=8, epochs=1, sample=1e-5, device="cpu", threads=1)
estimator.fit(text_path)  # loads the kernels before memory is scarce
array = allocate_all_but(330 << 20)
log = io.StringIO()
logging.basicConfig(stream=log, level="INFO")
estimator.fit([text_path] * 30)
assert "is spilled to disk" in log.getvalue()
""")
