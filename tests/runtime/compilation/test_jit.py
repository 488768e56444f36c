"""Numba's threads."""

from support.processes import run_python

SAMPLING_SCRIPT = """
import multiprocessing, os
import hpcembed

multiprocessing.set_start_method("forkserver")  # the default since Python 3.14
hpcembed.sample(100, 5, device="cpu")
os._exit(0)  # skips cleanup, as an abort or a kill does
"""


def test_abrupt_exit_leaks_no_semaphore():
    process = run_python("-c", SAMPLING_SCRIPT)
    assert (process.returncode, process.stderr) == (0, "")
