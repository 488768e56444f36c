"""A two-node Slurm cluster that listens only on loopback. Its ports are fixed, so only one runs."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.processes import build_environment, run_command, wait_until

SCRIPT_DIRECTORY = Path(__file__).parents[2] / "slurm"
NODE_NAMES = ("node1", "node2")
REQUIRED_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
TERMINAL_STATES = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
SLURM_CONF_TEMPLATE = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
FirstJobId={first_job_id}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={directory}/munge.socket,cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/%n/spool
TmpFS={directory}/%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/%n/slurmd.pid
MpiDefault=none
GresTypes=gpu
NodeName=DEFAULT CPUs=64 Gres=gpu:4
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=16818
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=16819
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class SlurmClient:
    """Runs Slurm's commands against the cluster that a configuration file describes."""

    def __init__(self, config_path):
        self.config_path = config_path
        self.variables = {"SLURM_CONF": str(config_path)}

    def run_command(self, *command, mpi=None):
        return run_command(command, build_environment(mpi) | self.variables)

    def submit_job(self, script, flags, arguments, mpi):
        """Submit a script with sbatch's `flags` and hpcembed's `arguments`. Return the job ID."""
        command = ["sbatch", "--parsable", *flags, SCRIPT_DIRECTORY / script, *arguments]
        process = self.run_command(*command, mpi=mpi)
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    def wait_for_job(self, job_id):
        """Wait for a terminal state. Return scontrol's fields, and the job's output as "log"."""

        def poll_job():
            description = self.run_command("scontrol", "show", "job", job_id).stdout
            fields = dict(re.findall(r"(\w+)=(\S+)", description))
            if fields["JobState"] in TERMINAL_STATES:
                return fields | {"log": Path(fields["StdOut"]).read_text()}
            time.sleep(0.2)
            return None

        return wait_until(poll_job)

    def are_nodes_idle(self):
        return self.run_command("sinfo", "--noheader", "--format=%T").stdout == "idle\n"

    @contextmanager
    def use_default_plugin(self, plugin):
        """Set the site's MpiDefault for the duration of the block."""
        config = self.config_path.read_text()
        self._load_config(config.replace("MpiDefault=none", f"MpiDefault={plugin}"))
        try:
            yield
        finally:
            self._load_config(config)

    def _load_config(self, config):
        self.config_path.write_text(config)
        assert self.run_command("scontrol", "reconfigure").returncode == 0


def write_cluster_config(directory):
    # MPICH names its shared memory after the job ID, and fails if a killed job left that name.
    first_job_id = 1 + int(time.time()) % 10**7
    host = platform.node().split(".")[0]
    config = SLURM_CONF_TEMPLATE.format(host=host, directory=directory, first_job_id=first_job_id)
    (directory / "slurm.conf").write_text(config)
    (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (directory / "gres.conf").write_text("Name=gpu File=/dev/tty[1-4]\n")  # any device files work
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "munge.key").chmod(0o600)


def stop_daemon(daemon):
    """Send SIGTERM until `daemon` exits. slurmd can miss one during `scontrol reconfigure`."""

    def try_terminate():
        daemon.terminate()
        time.sleep(0.2)
        return daemon.poll() is not None

    wait_until(try_terminate, timeout=20)


@contextmanager
def start_cluster():
    """Start the cluster's daemons, and yield a client."""
    for program in REQUIRED_PROGRAMS:
        if not shutil.which(program):
            pytest.skip(f"Slurm is not installed: {program} is missing")
    if os.geteuid() != 0:
        pytest.skip("slurmd must run as root")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.chmod(0o755)
        write_cluster_config(directory)
        client = SlurmClient(directory / "slurm.conf")

        def start_daemon(*command):
            log = stack.enter_context((directory / f"{command[0]}.log").open("a"))
            environment = os.environ | client.variables
            daemon = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            stack.callback(stop_daemon, daemon)

        file_flags = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
        start_daemon("munged", "--foreground", f"--socket={directory}/munge.socket", *file_flags)
        wait_until((directory / "munge.socket").exists)
        start_daemon("slurmctld", "-D")
        for node_name in NODE_NAMES:
            (directory / node_name).mkdir()
            start_daemon("slurmd", "-D", "-N", node_name)
        wait_until(client.are_nodes_idle, timeout=30)
        stack.callback(client.run_command, "scancel", "--partition=all", "--signal=KILL")
        yield client
