"""Generation of CUDA declarations from NumPy dtypes."""

import ctypes
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, distribution
from typing import Annotated, NamedTuple

import numpy as np
import pytest

from hpcembed.runtime.compilation.codegen import (
    StructRegistry,
    format_argument_struct,
    format_constants,
)
from hpcembed.runtime.compilation.sources import read_kernel_source
from hpcembed.trees import structs


@pytest.fixture(scope="module")
def nvrtc():
    try:
        wheel = distribution("nvidia-cuda-nvrtc-cu12")
    except PackageNotFoundError:
        pytest.skip("requires the package nvidia-cuda-nvrtc-cu12")
    return ctypes.CDLL(str(wheel.locate_file("nvidia/cuda_nvrtc/lib/libnvrtc.so.12")))


def compile_declarations(nvrtc, declarations):
    """Compile `declarations` after common.cuh. Return the error log, or "" on success."""
    source = read_kernel_source("runtime/compilation/common.cuh") + declarations
    program, log_size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"test.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--std=c++17"))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(log_size))
    log = ctypes.create_string_buffer(log_size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return f"status {status}: {log.value.decode()}" if status else ""


def test_nested_struct_is_inlined_in_numpy_and_nested_in_cuda():
    registry = StructRegistry()
    point = registry.declare_struct("Point", {"x": "f4", "y": "f4"}, alignment=8)
    marker = registry.declare_struct("Marker", {"id": "i8", "center": point, "bits": ("u4", (2,))})
    assert marker == np.dtype([("id", "i8"), ("x", "f4"), ("y", "f4"), ("bits", "u4", (2,))])
    header = registry.format_structs()
    assert "struct alignas(8) Point {\n    float x;\n    float y;\n};" in header
    assert "struct Marker {\n    int64 id;\n    Point center;\n    uint32 bits[2];\n};" in header
    assert "static_assert(sizeof(Marker) == 24," in header
    for path, offset in {"id": 0, "center.x": 8, "center.y": 12, "bits": 16}.items():
        assert f"static_assert(FIELD_OFFSET(Marker, {path}) == {offset}," in header


def test_invalid_declarations_are_rejected():
    registry = StructRegistry()
    with pytest.raises(TypeError, match=r"Pixel\.value has dtype float16"):
        registry.declare_struct("Pixel", {"value": "f2"})
    with pytest.raises(TypeError, match=r"Outer\.inner has dtype"):
        registry.declare_struct("Outer", {"inner": np.dtype([("x", "f4")])})
    registry.declare_struct("Original", {"x": "f4"})
    with pytest.raises(ValueError, match="Duplicate has the same fields as Original"):
        registry.declare_struct("Duplicate", {"x": "f4"})


def test_only_public_upper_case_numbers_become_constants():
    namespace = {"COUNT": 3, "RATE": 1e-6, "_PRIVATE": 1, "lower": 2, "FLAG": True, "NAME": "x"}
    expected = "constexpr int COUNT = 3;\nconstexpr double RATE = 1e-06;\n"
    assert format_constants(namespace) == expected


def test_large_integer_constant_has_64_bits():
    assert format_constants({"LIMIT": 2**31}) == "constexpr int64 LIMIT = 2147483648;\n"


def test_named_tuple_becomes_kernel_parameters_and_struct(nvrtc):
    class Span(NamedTuple):
        values: Annotated[np.ndarray, "float*"]
        length: Annotated[int, "int64"]

    header = format_argument_struct(Span, "SPAN")
    assert "#define SPAN_PARAMETERS float* values, int64 length\n" in header
    kernel = "__global__ void clear(SPAN_PARAMETERS) { *Span{SPAN_ARGUMENTS}.values = 0; }"
    assert compile_declarations(nvrtc, header + kernel) == ""


def test_generated_header_compiles(nvrtc):
    assert compile_declarations(nvrtc, structs.generate_cuda_header()) == ""


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"flag": "u1", "count": "i4"}, "offset of Padded.count differs"),
        ({"count": "i4", "flag": "u1"}, "size of Padded differs"),
    ],
)
def test_struct_that_cuda_would_pad_does_not_compile(nvrtc, members, message):
    registry = StructRegistry()
    registry.declare_struct("Padded", members)
    assert message in compile_declarations(nvrtc, registry.format_structs())


def test_kernel_source_includes_the_header_without_importing_a_compiler():
    script = """
import sys
from hpcembed.runtime.compilation.sources import read_kernel_source
assert "struct TrainParams {" in read_kernel_source("trees/cuda/nodes.cu")
assert not {"cupy", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
