"""The `--device` option, and the fixtures that all tests can use."""

import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from hpcembed.runtime.context import open_context
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import Options

# Allow more threads than a small machine has cores, so that tests cover uneven partitions.
os.environ.setdefault("NUMBA_NUM_THREADS", str(max(5, os.cpu_count())))
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # idle threads would otherwise spin

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda"],
        default=os.environ.get("HPCEMBED_TEST_DEVICE"),
        help="Test only this device. With cuda, an unusable GPU is a failure, not a skip.",
    )


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        requested_device = metafunc.config.getoption("device")
        devices = [requested_device] if requested_device else ["cpu", "cuda"]
        metafunc.parametrize("device", devices, indirect=True)


@cache
def get_gpu_unavailable_reason():
    """Return the reason why no GPU can be used, or None if one can."""
    try:
        with open_context(Options(device="cuda"), None):
            return None
    except InputError as error:
        return str(error)


@pytest.fixture
def device(request):
    """Return the name of the device under test, "cpu" or "cuda"."""
    is_optional_gpu = request.param == "cuda" and not request.config.getoption("device")
    if is_optional_gpu and (reason := get_gpu_unavailable_reason()):
        pytest.skip(reason)
    return request.param


@pytest.fixture
def context(device):
    """Yield a single-rank execution context on the device under test."""
    with open_context(Options(device=device), None) as execution_context:
        yield execution_context


@pytest.fixture
def no_gpu():
    """Skip the test if a GPU is usable."""
    if not get_gpu_unavailable_reason():
        pytest.skip("this machine has a usable GPU")


@pytest.fixture
def find_public_file():
    """Return a function that finds a file of the public datasets in docs/performance.md."""
    data_directory = os.environ.get("HPCEMBED_DATA") or pytest.skip("HPCEMBED_DATA is not set")
    return lambda name: next(Path(data_directory).rglob(name))
