"""The choice of srun's plugin, for MPI libraries that cannot be installed in tests."""

import os

import pytest

from hpcembed.runtime.slurm import mpi_plugins
from hpcembed.runtime.slurm.mpi_plugins import get_mpi_environment, select_plugin

INSTALLED_PLUGINS = ["none", "cray_shasta", "pmi2", "pmix"]
OPEN_MPI = "Open MPI v4.1.4, package: Debian OpenMPI, ident: 4.1.4"
CRAY_EX = "MPI VERSION    : CRAY MPICH version 8.1.25.17 (ANL base 3.4a2)"
CRAY_XC = "MPI VERSION    : CRAY MPICH version 7.7.14 (ANL base 3.2)"
INTEL = "Intel(R) MPI Library 2021.19.2 for Linux* OS"
MPICH = "MPICH Version:      5.0.3\nMPICH configure:    --with-device=ch4:ofi "
MVAPICH = "MVAPICH2 Version      :\t2.3.7\nMVAPICH2 configure    :\t--with-pm=slurm "


@pytest.mark.parametrize(
    ("library_version", "default_plugin", "expected"),
    [
        (OPEN_MPI, "none", "pmix"),
        (OPEN_MPI, "pmi2", "pmix"),
        (OPEN_MPI, "pmix_v4", "pmix_v4"),
        (CRAY_EX, "cray_shasta", "cray_shasta"),
        (CRAY_EX, "pmi2", "pmi2"),
        (CRAY_EX, "(null)", "cray_shasta"),
        (CRAY_XC, "none", "none"),
        (MPICH, "cray_shasta", "pmi2"),
        (MPICH + "--without-pmix", "pmix", "pmi2"),
        (MPICH + "--with-pmix=no", "none", "pmi2"),
        (MPICH + "--with-pmix=/usr/lib/pmix2", "none", "pmix"),
        (MPICH + "--with-pmi=pmix", "pmix_v5", "pmix_v5"),
        (MPICH + "--with-pmi2=/opt/cray/pe/pmi/6.1", "cray_shasta", "cray_shasta"),
        (MVAPICH + "--with-pmi=pmi2", "pmix", "pmi2"),
        (MVAPICH + "--with-pmi=pmix", "none", "pmix"),
        ("An unknown library", "pmix_v4", "pmix_v4"),
        ("An unknown library", "none", "pmi2"),
    ],
)
def test_default_plugin_is_replaced_only_if_unsupported(library_version, default_plugin, expected):
    assert select_plugin(library_version, default_plugin, INSTALLED_PLUGINS, {}) == expected


def test_open_mpi_uses_pmi2_on_a_site_without_pmix():
    assert select_plugin(OPEN_MPI, "none", ["none", "pmi2"], {}) == "pmi2"


@pytest.mark.parametrize(
    ("user_variables", "expected_plugin", "is_client_selected"),
    [
        ({}, "pmi2", True),
        ({"SLURM_MPI_TYPE": "pmi2"}, None, True),
        ({"SLURM_MPI_TYPE": "pmix"}, None, False),
        ({"I_MPI_PMI": "pmix"}, "pmix", False),
        ({"I_MPI_PMI_LIBRARY": "/opt/pmix/libpmi2.so"}, "pmi2", False),
        ({"I_MPI_PMI_LIBRARY": "/usr/lib64/libpmix.so"}, "pmix", False),
        ({"I_MPI_PMI_LIBRARY": "/usr/lib64/libpmi.so"}, None, False),
    ],
)
def test_intel_mpi_gets_a_matching_plugin_and_client_library(
    tmp_path, monkeypatch, user_variables, expected_plugin, is_client_selected
):
    client_library = tmp_path / "libpmi2.so.0"
    client_library.touch()
    outputs = {
        "--mpi-lib-version": INTEL,
        "config": f"MpiDefault   = none\nPluginDir    = {tmp_path}/slurm\n",
        "--mpi=list": "\n".join(INSTALLED_PLUGINS),
    }
    monkeypatch.setattr(mpi_plugins, "_read_output", lambda *command: outputs[command[-1]])
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", user_variables)
        variables = get_mpi_environment()
    assert variables.pop("SLURM_MPI_TYPE", None) == expected_plugin
    assert variables == ({"I_MPI_PMI_LIBRARY": str(client_library)} if is_client_selected else {})
