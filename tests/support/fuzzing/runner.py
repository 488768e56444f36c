"""Execution of fuzz cases in a worker process, which has a memory limit and a timeout.

A case is a target and a seed. Its commands must each return, or raise one of the documented errors.
"""

import faulthandler
import io
import logging
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import sys
import traceback
import warnings
from collections import Counter
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

import hpcembed
from hpcembed import DivergedError, InputError
from support.fuzzing import mutations, targets

UNMUTATED_SEED = 0  # runs the commands on the valid file, which all of them must accept
_CASE_TIMEOUT_SECONDS = 60
_COMPILATION_TIMEOUT_SECONDS = 280  # for whatever may have to compile kernels
_MAX_EXTRA_BYTES = 3 << 30
_MAX_LOG_CHARACTERS = 3000


class Finding(NamedTuple):
    signature: str  # equal for the findings that probably have the same cause
    details: str


class CaseResult(NamedTuple):
    is_rejected: bool  # whether a command raised a documented error
    findings: list[Finding]


class Fuzzer:
    """A context manager that runs cases, and replaces its worker after a crash or a timeout."""

    def __init__(self, directory):
        self.case_counts = Counter()
        self.rejected_counts = Counter()
        self.finding_counts = Counter()
        self.reports = {}  # of the first case with each signature
        self._directory = directory
        self._log_path = directory / "worker.log"
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop_worker()

    def run_case(self, target_name, seed):
        """Run a case, and return a report for each of its findings."""
        if self._process is None:
            self._start_worker()
        self._connection.send((target_name, seed))
        is_first_run = seed == UNMUTATED_SEED
        result = self._receive_result(
            _COMPILATION_TIMEOUT_SECONDS if is_first_run else _CASE_TIMEOUT_SECONDS
        )
        self.case_counts[target_name] += 1
        self.rejected_counts[target_name] += result.is_rejected
        reports = []
        for signature, details in result.findings:
            reports.append(f"{signature}\ntarget {target_name}, seed {seed}\n{details}")
            self.finding_counts[signature] += 1
            if signature not in self.reports:
                path = self._directory / f"finding-{target_name}-{seed}"
                shutil.copytree(self._directory / "input", path, dirs_exist_ok=True)
                self.reports[signature] = f"{reports[-1]}The input is in {path}"
        return reports

    def format_summary(self):
        lines = [
            f"{name}: {count:,} cases, {self.rejected_counts[name]:,} rejected"
            for name, count in self.case_counts.items()
        ]
        for signature, count in self.finding_counts.items():
            lines.append(f"\n{count:,} x {self.reports[signature]}")
        lines.append(f"\n{self.case_counts.total():,} cases, {len(self.reports)} distinct findings")
        return "\n".join(lines)

    def _start_worker(self):
        context = multiprocessing.get_context("spawn")
        self._connection, worker_connection = context.Pipe()
        arguments = (worker_connection, self._directory, self._log_path)
        self._process = context.Process(target=_serve_cases, args=arguments, daemon=True)
        self._process.start()
        worker_connection.close()
        findings = self._receive_result(_COMPILATION_TIMEOUT_SECONDS).findings
        assert not findings, f"the worker did not start: {findings[0].details}"

    def _stop_worker(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def _receive_result(self, timeout):
        """Return the worker's result, or a finding if the worker dies or exceeds `timeout`."""
        is_timeout = not self._connection.poll(timeout)
        if is_timeout:
            os.kill(self._process.pid, signal.SIGABRT)  # faulthandler logs the stack
        else:
            with suppress(EOFError):
                return self._connection.recv()
        self._process.join(_CASE_TIMEOUT_SECONDS)
        cause = "timeout" if is_timeout else f"exit code {self._process.exitcode}"
        self._stop_worker()
        log = self._log_path.read_text(errors="replace")
        frame = re.search(r'hpcembed/(\S+)", line \d+ in (\w+)', log)
        location = ":".join(frame.groups()) if frame else "an unknown function"
        return CaseResult(False, [Finding(f"{cause} in {location}", log[:_MAX_LOG_CHARACTERS])])


def _serve_cases(connection, directory, log_path):
    """Run in the worker: answer each (target name, seed) with a CaseResult."""
    with log_path.open("ab") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
        os.dup2(log.fileno(), sys.stdout.fileno())
    faulthandler.enable()
    logging.disable()
    warnings.simplefilter("ignore")
    valid_directory = directory / "valid"
    if not valid_directory.exists():
        valid_directory.mkdir()
        targets.write_valid_files(valid_directory)
    used_kibibytes = re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    resource.setrlimit(resource.RLIMIT_DATA, (1024 * int(used_kibibytes) + _MAX_EXTRA_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection.send(CaseResult(False, []))
    while True:
        target_name, seed = connection.recv()
        os.truncate(log_path, 0)
        connection.send(_run_case(targets.TARGETS[target_name], seed, directory))


def _run_case(target, seed, directory):
    valid_directory, input_directory = directory / "valid", directory / "input"
    shutil.rmtree(input_directory, ignore_errors=True)
    input_directory.mkdir()
    source = valid_directory / target.file_name
    commands = target.commands
    if seed != UNMUTATED_SEED:
        rng = random.Random(f"{target.file_name} {seed}")
        source = targets.write_mutated_file(target, valid_directory, input_directory, rng)
        if target.format == "result":  # one loader serves all commands, so the first may be any
            commands = rng.sample(commands, len(commands))
    is_rejected, findings = False, []
    # The commands get a copy, because a run replaces the checkpoint that it resumes.
    output_directory = directory / "output"
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    path = Path(shutil.copy(source, output_directory))
    if seed == UNMUTATED_SEED and target.format == "result":
        mutations.delete_checksums(path)  # so that its values are validated
    for command in commands:
        description = f"command: {getattr(command, '__name__', command)}\n"
        print(description, end="", file=sys.stderr, flush=True)
        try:
            with redirect_stdout(io.StringIO()):
                targets.run_command(command, valid_directory, path)
        except Exception as error:
            if isinstance(error, InputError | DivergedError) and seed != UNMUTATED_SEED:
                is_rejected = True
            else:
                details = "".join(traceback.format_exception(error, limit=-5, chain=False))
                findings.append(Finding(_compute_signature(error), description + details))
        if is_rejected and target.format == "result":
            break
    return CaseResult(is_rejected, findings)


def _compute_signature(error):
    """Return the type of `error`, and the innermost function of hpcembed that it came through."""
    frames = traceback.extract_tb(error.__traceback__)
    package_directory = str(Path(hpcembed.__file__).parent)
    frame = [frames[-1], *(x for x in frames if x.filename.startswith(package_directory))][-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}:{frame.name}"
