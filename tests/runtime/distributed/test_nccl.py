"""A network failure under NCCL, whose ranks share a GPU but are configured as separate hosts."""

import pytest
from support import datasets
from support.processes import run_python

from hpcembed import load

TIMEOUT_EXIT_CODE = 124  # of timeout(1)
# Runs the command line. Rank 1 disconnects the sockets that NCCL opened in its process.
FAILING_COMMAND = """
import os, socket, sys
from contextlib import suppress
from pathlib import Path

rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"]
os.environ.update(NCCL_HOSTID=f"host-{rank}", NCCL_SOCKET_IFNAME="lo")
checkpoint = Path(sys.argv.pop(1))

from hpcembed.cli.main import main
from hpcembed.runtime.distributed.nccl import NcclTransport

initialize, alltoallv = NcclTransport.__init__, NcclTransport.alltoallv
other_descriptors = set()

def record_descriptors(*arguments):
    other_descriptors.update(os.listdir("/proc/self/fd"))
    initialize(*arguments)

def disconnect_and_exchange(*arguments):
    if rank == "1" and checkpoint.exists():
        for descriptor in set(os.listdir("/proc/self/fd")) - other_descriptors:
            with suppress(OSError), socket.socket(fileno=os.dup(int(descriptor))) as connection:
                if connection.family == socket.AF_INET and connection.getpeername():
                    connection.shutdown(socket.SHUT_RDWR)
    alltoallv(*arguments)

NcclTransport.__init__, NcclTransport.alltoallv = record_descriptors, disconnect_and_exchange
main()
"""


def test_network_error_terminates_the_job_which_then_resumes(device, tmp_path):
    if device != "cuda" or not pytest.importorskip("cupy.cuda.nccl").available:
        pytest.skip("requires a GPU and NCCL")
    table, output = tmp_path / "table.csv", tmp_path / "model.h5"
    datasets.write_csv_table(table, *datasets.make_table("binary", 5000))
    arguments = ["boost", table, "--target", "y", "--rounds", 20, "--parallel", "data"]
    arguments += ["--transport", "nccl", "--checkpoint-every", 0, "-o", output]

    def run_job(trigger_name):
        trigger = tmp_path / trigger_name
        return run_python("-c", FAILING_COMMAND, trigger, *arguments, rank_count=2, timeout=90)

    failed = run_job("model.checkpoint.h5")
    assert failed.returncode not in (0, TIMEOUT_EXIT_CODE), failed.stderr
    assert failed.stderr.count("error: NCCL failed") == 1, failed.stderr
    assert "Traceback" not in failed.stderr

    resumed = run_job("missing")
    assert resumed.returncode == 0 and "resuming from" in resumed.stderr, resumed.stderr
    expected = datasets.make_tree_estimator("binary", rounds=20, device=device).fit(table, "y")
    datasets.assert_models_bitwise_equal(load(output).forest_, expected.forest_)
