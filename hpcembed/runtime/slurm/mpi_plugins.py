"""Selection of srun's MPI plugin. With the wrong one, ranks abort or each get a world of size 1."""

import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

_CRAY_EX_MPICH_VERSION = 8  # earlier versions are for the XC series, which has another plugin
_PMIX_CONFIGURE_OPTION = re.compile(r"--with-(pmi\w*=\S*pmix|pmix(?!=no\b))")


def get_mpi_environment() -> dict[str, str]:
    """Return the environment variables that srun and the MPI library need in addition."""
    # A subprocess, because loading an MPI library would use the job's memory until the job ends.
    library_version = _read_output(sys.executable, "-P", "-m", "mpi4py", "--mpi-lib-version")
    config = dict(re.findall(r"(\w+) += (\S+)", _read_output("scontrol", "show", "config")))
    default_plugin = config.get("MpiDefault", "none")
    variables = {}
    if not (plugin := os.environ.get("SLURM_MPI_TYPE")):
        installed_plugins = _read_output("srun", "--mpi=list").split()
        plugin = select_plugin(library_version, default_plugin, installed_plugins, os.environ)
        if plugin != default_plugin:
            variables["SLURM_MPI_TYPE"] = plugin
    is_pmi_configured = os.environ.keys() & {"I_MPI_PMI_LIBRARY", "I_MPI_PMI"}
    if "Intel(R) MPI" in library_version and plugin == "pmi2" and not is_pmi_configured:
        # Slurm installs its client beside the plugin directory. PMIx's namesake is libpmi2.so.1.
        for plugin_directory in config.get("PluginDir", "").split(":"):
            if (client_library := Path(plugin_directory).parent / "libpmi2.so.0").exists():
                variables["I_MPI_PMI_LIBRARY"] = str(client_library)
    return variables


def select_plugin(
    library_version: str,
    default_plugin: str,
    installed_plugins: Collection[str],
    environment: Mapping[str, str],
) -> str:
    """Return the site's `default_plugin` if the MPI library supports it, or else one that it does.

    `library_version` is the text of `MPI_Get_library_version`.
    """
    supported_plugins = _list_supported_plugins(library_version, environment)
    if not supported_plugins or re.sub(r"_v\d+$", "", default_plugin) in supported_plugins:
        return default_plugin
    # On a site without the preferred plugin, a library that works with srun was built for PMI-2.
    return supported_plugins[0] if supported_plugins[0] in installed_plugins else "pmi2"


def _list_supported_plugins(library_version: str, environment: Mapping[str, str]) -> list[str]:
    """Return the library's plugins, the preferred one first, or none to keep any default."""
    if cray_version := re.search(r"CRAY MPICH version (\d+)", library_version):
        return ["cray_shasta", "pmi2"] if int(cray_version[1]) >= _CRAY_EX_MPICH_VERSION else []
    if "Open MPI" in library_version or _PMIX_CONFIGURE_OPTION.search(library_version):
        return ["pmix"]
    if "Intel(R) MPI" in library_version:
        client_name = Path(environment.get("I_MPI_PMI_LIBRARY", "")).name
        if client_name.startswith("libpmi."):  # Slurm's PMI-1 client needs no plugin
            return []
        return ["pmix" if "pmix" in client_name + environment.get("I_MPI_PMI", "") else "pmi2"]
    if re.search(r"--with-pmi\w*=\S*cray", library_version):  # MPICH built with Cray's PMI
        return ["cray_shasta"]
    if "MPICH" in library_version or "MVAPICH" in library_version:
        return ["pmi2"]
    return ["pmi2", "pmix", "cray_shasta"]


def _read_output(*command: str) -> str:
    """Return stdout and stderr, also after a failure, which the job step will report itself."""
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ).stdout
