"""Advice on which CuPy and NCCL packages suit the driver and the GPU."""

import re

from hpcembed.runtime.devices.driver import Gpu, get_cuda_major

_MIN_CUDA_13_CAPABILITY = (7, 5)


def explain_cupy_failure(error: Exception, gpu: Gpu) -> str:
    """Return why CuPy raised `error` while it opened `gpu`, and the commands that fix it."""
    driver_major = get_cuda_major()
    cuda_major = 13 if driver_major >= 13 and _supports_cuda_13(gpu) else 12
    packages = f"'cupy-cuda{cuda_major}x[ctk]>=14.2,<15' nvidia-nccl-cu{cuda_major}"
    install_command = f"`pip install {packages}`"
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return f"CuPy is not installed; run {install_command}"
    builds = _find_cupy_builds()
    if mismatch := _describe_mismatch(builds, driver_major, gpu):
        return f"{mismatch}; run `pip uninstall {' '.join(builds)}`, and then {install_command}"
    return (
        f"CuPy failed to run a kernel ({' '.join(str(error).split())[:300]}). Check that "
        f"nvidia-smi shows the GPU as free, and that the only CuPy is from {install_command}"
    )


def _supports_cuda_13(gpu: Gpu) -> bool:
    return gpu.compute_capability >= _MIN_CUDA_13_CAPABILITY


def _find_cupy_builds() -> list[str]:
    from importlib.metadata import distributions

    names = {(distribution.name or "").replace("_", "-") for distribution in distributions()}
    return sorted(name for name in names if re.fullmatch(r"cupy-cuda\d+x", name))


def _describe_mismatch(builds: list[str], driver_major: int, gpu: Gpu) -> str | None:
    """Describe a conflict of the CuPy `builds`. A driver also supports older CUDA versions."""
    if len(builds) != 1:
        return f"{' and '.join(builds)} have overwritten each other" if builds else None
    build_major = int(builds[0].removeprefix("cupy-cuda")[:-1])
    if build_major > driver_major:
        return f"{builds[0]} does not match the driver, which is for CUDA {driver_major}"
    if build_major >= 13 and not _supports_cuda_13(gpu):
        capability = ".".join(map(str, gpu.compute_capability))
        return f"{builds[0]} does not support this GPU, whose compute capability is {capability}"
    return None
