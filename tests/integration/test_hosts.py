"""Training across two simulated hosts: network namespaces that only a veth pair connects."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from support import datasets
from support.processes import (
    build_environment,
    find_launcher,
    parametrize_mpi,
    run_command,
    wait_until,
)

from hpcembed import load

ADDRESS_BY_HOST = {f"hpcembed-{os.getpid()}-{number}": f"10.99.0.{number}" for number in (1, 2)}
INTERFACE = "veth0"
# A replacement for ssh. It skips any flags, and then takes a host name and a command line.
REMOTE_SHELL_SCRIPT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "$host" unshare --uts --mount \\
    sh -c "hostname $host; mount --bind {hosts_file} /etc/hosts; $*"
"""
LAUNCHER_FLAGS = {
    "mpich": "-launcher ssh -launcher-exec {shell} -iface {interface} -hosts {hosts} "
    "-genv UCX_TLS tcp,self",
    "openmpi": "--mca plm_rsh_agent {shell} --mca pml ob1 --mca btl tcp,self --host {hosts}",
}


def run_ip(arguments):
    return subprocess.check_output(["ip", *arguments.split()], text=True)


def is_link_up(host):
    return "state UP" in run_ip(f"-n {host} link show dev {INTERFACE}")


@pytest.fixture(scope="module")
def remote_shell(tmp_path_factory):
    """Create the two hosts, and yield the path of the script that runs a command on one."""
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("network namespaces require root and iproute2")
    directory = tmp_path_factory.mktemp("hosts")
    hosts_file = directory / "hosts"
    addresses = {"localhost": "127.0.0.1", **ADDRESS_BY_HOST}
    hosts_file.write_text("".join(f"{address} {host}\n" for host, address in addresses.items()))
    script = directory / "remote_shell"
    script.write_text(REMOTE_SHELL_SCRIPT.format(hosts_file=hosts_file))
    script.chmod(0o755)
    with ExitStack() as stack:
        for host in ADDRESS_BY_HOST:
            run_ip(f"netns add {host}")
            stack.callback(run_ip, f"netns delete {host}")
        first_host, second_host = ADDRESS_BY_HOST
        peer = f"peer name {INTERFACE} netns {second_host}"
        run_ip(f"-n {first_host} link add name {INTERFACE} type veth {peer}")
        for host, address in ADDRESS_BY_HOST.items():
            run_ip(f"-n {host} address add {address}/24 dev {INTERFACE}")
            run_ip(f"-n {host} link set dev {INTERFACE} up")
            run_ip(f"-n {host} link set dev lo up")
        wait_until(lambda: all(map(is_link_up, ADDRESS_BY_HOST)))
        yield script


@parametrize_mpi
def test_trees_from_two_hosts_over_tcp_equal_those_from_one_rank(remote_shell, tmp_path, mpi):
    def run_on_first_host(*command):
        first_host = next(iter(ADDRESS_BY_HOST))
        return run_command([remote_shell, first_host, *command], build_environment(mpi))

    def read_transmitted_bytes():
        return int(run_on_first_host(f"cat /sys/class/net/{INTERFACE}/statistics/tx_bytes").stdout)

    features, target = datasets.make_table("multiclass", missing_fraction=0.1)
    table = datasets.write_csv_table(tmp_path / "table.csv", features, target)
    hosts = ",".join(ADDRESS_BY_HOST)
    flags = LAUNCHER_FLAGS[mpi].format(shell=remote_shell, interface=INTERFACE, hosts=hosts)
    initial_bytes = read_transmitted_bytes()
    process = run_on_first_host(
        *(find_launcher(mpi), flags, "-n 2", sys.executable, "-m hpcembed boost", table),
        *("--target y --rounds 10 --device cpu --threads 1 -o", tmp_path / "model.h5"),
    )
    assert process.returncode == 0, process.stderr
    model = load(tmp_path / "model.h5")
    expected = datasets.make_tree_estimator("multiclass", rounds=10, device="cpu").fit(table, "y")
    datasets.assert_models_bitwise_equal(model.forest_, expected.forest_)
    assert read_transmitted_bytes() - initial_bytes > model.history_.bytes_sent.sum() / 4 > 10**6
