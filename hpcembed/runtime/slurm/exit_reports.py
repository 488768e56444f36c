"""The exit codes that ranks report to `hpcembed-srun`.

srun's exit code does not identify a failure. Depending on the MPI plugin and on timing, an
abort yields the abort's code or that of SIGKILL, and MPI libraries and srun also exit with 1.
Reports therefore go through stderr, which srun forwards from every node even if the disk is full.
"""

import os
import re

ENABLE_VARIABLE = "HPCEMBED_REPORT_EXIT_CODE"
_REPORT_PREFIX = b"hpcembed-srun: exit code "
# With SLURM_LABELIO, srun starts each line with the task's number.
_REPORT_PATTERN = re.compile(rb"(?:^ *\d+: )?%b(\d+)\n" % _REPORT_PREFIX)


def report_exit_code(exit_code: int) -> None:
    """Report a non-zero `exit_code` if `hpcembed-srun` launched this process."""
    if exit_code and ENABLE_VARIABLE in os.environ:
        os.write(2, b"%b%d\n" % (_REPORT_PREFIX, exit_code))


def split_exit_report(line: bytes) -> tuple[bytes, int | None]:
    """Return a line of srun's stderr without its report, and the reported exit code, if any."""
    report = _REPORT_PATTERN.search(line)
    return (line[: report.start()], int(report[1])) if report else (line, None)
