"""Files that several ranks write, each through a page cache of its own, as on the nodes of NFS."""

import gzip
import sys
from contextlib import ExitStack

import h5py
import numpy as np
import pytest
from support.caching_file_system import mount_client
from support.processes import build_environment, find_launcher, run_command

import hpcembed

RANK_COUNT = 3
SCRIPT_HEADER = """
import sys
from pathlib import Path
from mpi4py import MPI
import hpcembed

comm, directory = MPI.COMM_WORLD, Path(sys.argv[1])
"""


@pytest.fixture
def server_directory(tmp_path):
    (tmp_path / "server").mkdir()
    return tmp_path / "server"


@pytest.fixture
def run_on_clients(tmp_path, server_directory):
    """Yield a function that runs a script on ranks whose `directory` is a mount of their own."""

    def run_script(script):
        command = [find_launcher()]
        for client in clients:
            bind_script = f'mount --bind {client} {directory} && exec "$@"'
            command += ["-n", 1, "unshare", "--mount", "sh", "-c", bind_script, "sh"]
            command += [sys.executable, "-c", SCRIPT_HEADER + script, directory, ":"]
        process = run_command(command[:-1], build_environment())
        assert process.returncode == 0, process.stderr

    directory = tmp_path / "shared"
    directory.mkdir()
    clients = [tmp_path / f"client-{rank}" for rank in range(RANK_COUNT)]
    with ExitStack() as stack:
        for client in clients:
            client.mkdir()
            stack.enter_context(mount_client(server_directory, client))
        yield run_script


def test_samples_are_stored_intact(run_on_clients, server_directory):
    counts = [100, 2_000_003]  # less than a page, and more than a block per rank
    lines = b"".join(b"%d\n" % number for number in range(30_000))
    (server_directory / "lines.txt").write_bytes(lines)
    run_on_clients(f"""
from hpcembed.sampling.lines import LineSampleOptions, sample_lines

for count in {counts}:
    output = directory / f"{{count}}.h5"
    hpcembed.sample(10**9, count, seed=1, output=output, comm=comm, device="cpu")
options = LineSampleOptions(device="cpu")
sample_lines(directory / "lines.txt", 30_000, directory / "all.txt.gz", False, options, comm)
""")
    for count in counts:
        with h5py.File(server_directory / f"{count}.h5") as file:
            assert np.array_equal(file["indices"], hpcembed.sample(10**9, count, seed=1))
    assert gzip.decompress((server_directory / "all.txt.gz").read_bytes()) == lines


def test_sharded_tables_are_stored_intact(run_on_clients, server_directory):
    run_on_clients("""
import numpy as np
from hpcembed.embedding.stores import sharded

sharded.MAX_TRANSFER_ELEMENTS = 1 << 20  # so that every rank has rows to write
nodes = np.arange(40_001)
options = {"dim": 100, "epochs": 1, "samples": 10**5, "shard_tables": True, "device": "cpu"}
options |= {"rounds_per_epoch": 2, "checkpoint": directory / "run.h5", "checkpoint_every": 0}
estimator = hpcembed.Line(**options)
estimator.fit(np.stack([nodes, np.roll(nodes, 1)], axis=1), comm, output=directory / "nodes.h5")
""")
    for name in ("run.h5", "nodes.h5"):
        vectors = hpcembed.load(server_directory / name).vectors
        assert vectors.shape == (40_001, 100)
        assert vectors.all()


def test_damage_that_the_caches_hide_is_detected(run_on_clients, server_directory):
    run_on_clients("""
import os
import pytest
from hpcembed.storage import parallel_writer

def finish_on_damaged_server(*arguments):
    (path,) = (directory.parent / "server").iterdir()
    for rank in range(comm.size):
        (directory.parent / f"client-{rank}" / path.name).read_bytes()  # caches the correct pages
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(8), 6_000_000)
    add_result(*arguments)

add_result, parallel_writer.add_result = parallel_writer.add_result, finish_on_damaged_server
with pytest.raises(OSError, match="did not read back as written"):
    hpcembed.sample(10**9, 10**6, seed=1, output=directory / "x.h5", comm=comm, device="cpu")
""")
    assert not list(server_directory.iterdir())
