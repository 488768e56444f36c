"""Generation of CUDA declarations from NumPy dtypes, named tuples and Python constants."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, get_type_hints

import numpy as np
from numpy.typing import DTypeLike

# The names that are not built in are typedefs of runtime/compilation/common.cuh.
_CUDA_TYPES = {
    "uint8": "uint8",
    "int32": "int",
    "uint32": "uint32",
    "int64": "int64",
    "float32": "float",
    "float64": "double",
}

# NVRTC has neither offsetof nor __builtin_offsetof, but has the intrinsic that they are made from.
_OFFSET_MACRO = "#define FIELD_OFFSET(Struct, field) __INTADDR__(&((Struct*)0)->field)\n"


class _Declaration(NamedTuple):
    """The CUDA view of a struct."""

    name: str
    members: dict[str, np.dtype]
    alignment: int | None


class StructRegistry:
    """Declares each struct once, as both a NumPy dtype and a CUDA struct."""

    def __init__(self) -> None:
        self._declarations: dict[np.dtype, _Declaration] = {}

    def declare_struct(
        self, name: str, members: Mapping[str, DTypeLike], alignment: int | None = None
    ) -> np.dtype:
        """Register the CUDA struct `name` and return its packed dtype.

        A member is a scalar, a one-dimensional array or a struct that was declared earlier. Such a
        struct is nested in CUDA, so that one load can fetch it. The dtype inlines its fields.
        """
        member_dtypes = {member: np.dtype(dtype) for member, dtype in members.items()}
        fields: list[tuple[str, np.dtype]] = []
        for member, dtype in member_dtypes.items():
            if dtype not in self._declarations and dtype.base.name not in _CUDA_TYPES:
                raise TypeError(f"{name}.{member} has dtype {dtype}, which has no CUDA type")
            if dtype.fields:
                fields += [(field, layout[0]) for field, layout in dtype.fields.items()]
            else:
                fields.append((member, dtype))
        struct_dtype = np.dtype(fields)
        if struct_dtype in self._declarations:
            raise ValueError(
                f"{name} has the same fields as {self._declarations[struct_dtype].name}"
            )
        self._declarations[struct_dtype] = _Declaration(name, member_dtypes, alignment)
        return struct_dtype

    def format_structs(self) -> str:
        """Return the CUDA structs, with assertions that their layouts equal those of the dtypes."""
        return "\n".join([_OFFSET_MACRO, *map(self._format_struct, self._declarations)])

    def _format_struct(self, dtype: np.dtype) -> str:
        name, members, alignment = self._declarations[dtype]
        lines = [f"struct alignas({alignment}) {name} {{" if alignment else f"struct {name} {{"]
        for member, member_dtype in members.items():
            if member_dtype.names:
                type_name = self._declarations[member_dtype].name
            else:
                type_name = _CUDA_TYPES[member_dtype.base.name]
            dimensions = "".join(f"[{length}]" for length in member_dtype.shape)
            lines.append(f"    {type_name} {member}{dimensions};")
        lines.append("};")
        lines.append(_format_assertion(f"sizeof({name})", dtype.itemsize, f"size of {name}"))
        lines += [
            _format_assertion(f"FIELD_OFFSET({name}, {path})", offset, f"offset of {name}.{path}")
            for path, offset in self._iter_field_offsets(dtype)
        ]
        return "\n".join(lines) + "\n"

    def _iter_field_offsets(self, dtype: np.dtype) -> Iterator[tuple[str, int]]:
        """Yield the CUDA access path of each field of `dtype`, and its offset in NumPy."""
        assert dtype.fields is not None
        for member, member_dtype in self._declarations[dtype].members.items():
            if not member_dtype.names:
                yield member, dtype.fields[member][1]
                continue
            for path, _ in self._iter_field_offsets(member_dtype):
                yield f"{member}.{path}", dtype.fields[path.rpartition(".")[2]][1]


def format_constants(namespace: Mapping[str, object]) -> str:
    """Return a `constexpr` for each public upper-case int or float in `namespace`."""
    lines = []
    for name, value in namespace.items():
        if name.isupper() and not name.startswith("_") and type(value) in (int, float):
            type_name = "double"
            if isinstance(value, int):
                type_name = "int" if value.bit_length() < 32 else "int64"
            lines.append(f"constexpr {type_name} {name} = {value!r};\n")
    return "".join(lines)


def format_argument_struct(tuple_class: type[tuple], macro_prefix: str) -> str:
    """Return CUDA declarations for a named tuple that a launch passes as `*arguments`.

    Each field is annotated as `Annotated[python_type, "CUDA type"]`. A kernel declares the fields
    with `PREFIX_PARAMETERS`, and can collect them in a struct with `Name{PREFIX_ARGUMENTS}`.
    """
    hints = get_type_hints(tuple_class, include_extras=True)
    declarations = [f"{hint.__metadata__[0]} {name}" for name, hint in hints.items()]
    return (
        f"struct {tuple_class.__name__} {{ {'; '.join(declarations)}; }};\n"
        f"#define {macro_prefix}_PARAMETERS {', '.join(declarations)}\n"
        f"#define {macro_prefix}_ARGUMENTS {', '.join(hints)}\n"
    )


def _format_assertion(expression: str, expected: int, subject: str) -> str:
    return f'static_assert({expression} == {expected}, "{subject} differs from its dtype");'
