"""Device selection when no GPU is usable."""

import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.fake_gpus import FakeDriver, install_driver

from hpcembed import InputError
from hpcembed.runtime.devices.selection import select_device
from hpcembed.runtime.distributed.mpi import Communicator

H100_CUDA_12 = FakeDriver([0], version=12040)
H100_CUDA_13 = FakeDriver([0], version=13000)
V100_CUDA_13 = FakeDriver([0], version=13000, compute_capability=(7, 0))


def test_cuda_never_falls_back_to_cpu(no_gpu):
    with pytest.raises(InputError, match="device cuda cannot be used"):
        select_device("cuda", None, Communicator())


@pytest.fixture
def mock_cupy_packages(monkeypatch, tmp_path):
    """Return a function that mocks a driver, and CuPy packages that fail to load."""

    def mock_packages(driver, *names):
        distributions = [SimpleNamespace(name=name) for name in ("numpy", *names)]
        monkeypatch.setattr("importlib.metadata.distributions", lambda: distributions)
        error = "RuntimeError('no kernel image')" if names else "ModuleNotFoundError(name='cupy')"
        (tmp_path / "cupy.py").write_text(f"raise {error}")
        monkeypatch.syspath_prepend(tmp_path)
        install_driver(monkeypatch, driver)

    return mock_packages


def get_install_command(extra):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    cupy_requirement, nccl_requirement = project["optional-dependencies"][extra]
    return f"`pip install '{cupy_requirement}' {nccl_requirement}`"


@pytest.mark.parametrize(
    ("driver", "packages", "message", "extra"),
    [
        (H100_CUDA_13, [], "CuPy is not installed; run", "cuda13"),
        (H100_CUDA_12, [], "CuPy is not installed; run", "cuda12"),
        (V100_CUDA_13, [], "CuPy is not installed; run", "cuda12"),
        (H100_CUDA_12, ["cupy_cuda13x"], "is for CUDA 12; run `pip uninstall cupy-", "cuda12"),
        (V100_CUDA_13, ["cupy-cuda13x"], "capability is 7.0; run `pip uninstall cupy-", "cuda12"),
        (H100_CUDA_12, ["cupy-cuda12x", "cupy-cuda13x"], "overwritten each other", "cuda12"),
        (H100_CUDA_12, ["cupy-cuda12x"], "CuPy failed to run a kernel", "cuda12"),
    ],
)
def test_unusable_gpu_is_reported_with_the_install_command(
    mock_cupy_packages, monkeypatch, caplog, driver, packages, message, extra
):
    mock_cupy_packages(driver, *packages)
    assert select_device("auto", None, Communicator()).kind == "cpu"
    assert message in caplog.text and get_install_command(extra) in caplog.text
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    with pytest.raises(InputError, match=f"the job's GPUs cannot be used: .*{message}"):
        select_device("auto", None, Communicator())
