"""Compile every CUDA file with NVRTC 12 for several architectures, which needs no GPU.

File names given as arguments restrict the run to those files.
"""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from typing import NamedTuple

from hpcembed.embedding.training.structs import compute_tile_bytes
from hpcembed.runtime.compilation.sources import PACKAGE_DIRECTORY, read_kernel_source
from hpcembed.trees.objectives.registry import OBJECTIVE_CLASSES

WHEEL = distribution("nvidia-cuda-nvrtc-cu12")  # CUDA 13 cannot compile for sm_70
NVRTC = ctypes.CDLL(str(WHEEL.locate_file("nvidia/cuda_nvrtc/lib/libnvrtc.so.12")))
# Diagnostic 177 reports unused declarations, but a file need not use all constants of a header.
COMMON_FLAGS = ["--std=c++17", "--diag-suppress=177"]
DEPRECATION_WARNING = "Architectures prior"  # NVRTC prints this for every sm_70 build
UNSUPPORTED_BUILDS = {("train_tiles.cu", "sm_70")}  # the tile kernel is used only from sm_80
ARCHITECTURES = ("sm_70", "sm_80", "sm_90")

EMBEDDING_SHAPE = "-DPADDED_DIM={} -DNEGATIVE_COUNT={}"
EMBEDDING_SHAPES = [(16, 1), (128, 5), (304, 15), (1024, 5)]
TILE_SHAPES = [(16, 1, 24, 16), (128, 5, 8, 32), (304, 15, 16, 96)]
# The -D defines of each build, by file name. A file that is not listed needs none.
VARIANTS = {
    "train_edges.cu": [EMBEDDING_SHAPE.format(*shape) for shape in EMBEDDING_SHAPES],
    "train_windows.cu": [
        f"{EMBEDDING_SHAPE.format(*shape)} -DIS_CBOW={is_cbow}"
        for shape in (*EMBEDDING_SHAPES, (128, 0))
        for is_cbow in (0, 1)
    ],
    "train_tiles.cu": [
        f"{EMBEDDING_SHAPE.format(padded_dim, negative_count)} -DIS_CBOW={is_cbow} "
        f"-DHALO_SIZE={halo_size} -DSHARED_NEGATIVE_COUNT={shared_count} "
        f"-DTILE_BYTES={compute_tile_bytes(padded_dim, halo_size, shared_count)}"
        for padded_dim, negative_count, halo_size, shared_count in TILE_SHAPES
        for is_cbow in (0, 1)
    ],
    "gradients.cu": [f"-DLOSS_KERNEL={cls.loss_kernel}" for cls in OBJECTIVE_CLASSES.values()],
    "histogram.cu": ["-DBLOCK_SIZE=512", "-DBLOCK_SIZE=1024"],
    "predict.cu": ["-DSHARED_FEATURES=0", "-DSHARED_FEATURES=128"],
    "partition.cu": [
        f"-DNODE_INDEX=uint{bits} -DROUTES_BY_BITS={by_bits} -DHAS_CATEGORIES={categories}"
        for bits, by_bits, categories in ((8, 0, 0), (16, 0, 1), (32, 1, 1))
    ],
    "splits.cu": [
        f"-DHAS_CATEGORIES={categories} -DHAS_CONSTRAINTS={constraints}"
        for categories, constraints in ((0, 0), (1, 0), (1, 1))
    ],
    "exact.cu": ["-DHAS_CONSTRAINTS=0", "-DHAS_CONSTRAINTS=1"],
    "candidates.cu": [f"-DINDEX_TYPE=uint{bits} -DWARPS_PER_BLOCK=4" for bits in (64, 32)],
}


class Build(NamedTuple):
    """One compilation of a CUDA file, whose path is relative to the package."""

    path: str
    flags: list[str]


def list_builds(file_names: list[str]) -> list[Build]:
    """Return the builds of `file_names`, or of every CUDA file if that list is empty."""
    return [
        Build(
            str(path.relative_to(PACKAGE_DIRECTORY)),
            [*COMMON_FLAGS, f"-arch={architecture}", *variant.split()],
        )
        for path in sorted(PACKAGE_DIRECTORY.rglob("*.cu"))
        if not file_names or path.name in file_names
        for variant in VARIANTS.get(path.name, [""])
        for architecture in ARCHITECTURES
        if (path.name, architecture) not in UNSUPPORTED_BUILDS
    ]


def compile_build(build: Build) -> str:
    """Return the compiler's errors and warnings, or an empty string if there are none."""
    program = ctypes.c_void_p()
    source = read_kernel_source(build.path).encode()
    NVRTC.nvrtcCreateProgram(ctypes.byref(program), source, build.path.encode(), 0, None, None)
    flags = (ctypes.c_char_p * len(build.flags))(*(flag.encode() for flag in build.flags))
    status = NVRTC.nvrtcCompileProgram(program, len(flags), flags)

    log_size = ctypes.c_size_t()
    NVRTC.nvrtcGetProgramLogSize(program, ctypes.byref(log_size))
    log = ctypes.create_string_buffer(log_size.value)
    NVRTC.nvrtcGetProgramLog(program, log)
    lines = [line for line in log.value.decode().splitlines() if DEPRECATION_WARNING not in line]
    return "\n".join(lines).strip() or (f"NVRTC error {status}" if status else "")


def main() -> None:
    builds = list_builds(sys.argv[1:])
    with ThreadPoolExecutor() as pool:
        logs = list(pool.map(compile_build, builds))
    for build, log in zip(builds, logs, strict=True):
        if log:
            sys.exit(f"{build.path} {' '.join(build.flags)}\n{log}")
    print(f"NVRTC {WHEEL.version} compiled {len(builds)} builds for {', '.join(ARCHITECTURES)}")


if __name__ == "__main__":
    main()
