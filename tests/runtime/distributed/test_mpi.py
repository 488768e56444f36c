"""The initialization of MPI. The collectives are tested in tests/mpi."""

import pytest
from support.processes import parametrize_mpi, run_python

PRINT_THREAD_LEVEL = """
from hpcembed.runtime.distributed.mpi import init_world

comm = init_world()
from mpi4py import MPI

for name in ("SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE"):
    if MPI.Query_thread() == getattr(MPI, f"THREAD_{name}"):
        print(name)
"""
PRINT_THROTTLE_SETTINGS = """
import ctypes
from hpcembed.runtime.distributed.mpi import init_world

init_world()
from mpi4py import MPI

library, value, handle = ctypes.CDLL(MPI.__file__), ctypes.c_int(), ctypes.c_void_p()
library.MPI_T_init_thread(MPI.THREAD_SINGLE, ctypes.byref(value))
for name in (b"THROTTLE", b"THROTTLE_NO_PROGRESS_COUNT"):
    assert not library.MPI_T_cvar_get_index(b"MPIR_CVAR_CH4_PROGRESS_" + name, ctypes.byref(value))
    library.MPI_T_cvar_handle_alloc(value.value, None, ctypes.byref(handle), ctypes.byref(value))
    library.MPI_T_cvar_read(handle, ctypes.byref(value))
    print(value.value)
"""


@parametrize_mpi
@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "FUNNELED"),
        ({"MPI4PY_RC_THREAD_LEVEL": "serialized"}, "SERIALIZED"),
        ({"MPI4PY_RC_THREADS": "0"}, "SINGLE"),
    ],
)
def test_thread_level_is_funneled_unless_mpi4py_is_configured(
    monkeypatch, mpi, variables, expected
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert run_python("-c", PRINT_THREAD_LEVEL, rank_count=1, mpi=mpi).stdout.strip() == expected


def test_unknown_thread_level_is_rejected(monkeypatch):
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", "many")
    assert "MPI4PY_RC_THREAD_LEVEL must be one of" in run_python("-c", PRINT_THREAD_LEVEL).stderr


def test_mpich_is_configured_to_yield_while_it_waits():
    process = run_python("-c", PRINT_THROTTLE_SETTINGS, rank_count=1, mpi="mpich")
    assert process.stdout.split() == ["1", "64"], process.stderr
