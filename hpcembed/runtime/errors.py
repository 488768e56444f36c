"""The exceptions that users see, and how any exception is reported to them."""

import sys
import traceback

EXIT_FAILURE = 1
EXIT_BAD_INPUT = 2
EXIT_COMMUNICATION = 69  # EX_UNAVAILABLE: MPI, the network or a transport failed
EXIT_STOPPED = 75  # EX_TEMPFAIL: the job can be retried


class InputError(ValueError):
    """The data, an option or the environment is invalid. The message names the cause."""


class StartupError(InputError):
    """An error before MPI has started. It may affect only some nodes, so every rank reports it."""


class DivergedError(ArithmeticError):
    """Training diverged, so no result was stored."""

    def __str__(self) -> str:
        return f"training diverged ({self.args[0]}); lower the learning rate"


class CommunicationError(RuntimeError):
    """The network or a transport failed. The job may succeed if it is restarted."""


class Stopped(SystemExit):
    """A signal stopped training, and a checkpoint was written. If uncaught, the exit code is 75."""

    def __init__(self) -> None:
        super().__init__(EXIT_STOPPED)


def get_exit_code(error: BaseException) -> int:
    if isinstance(error, CommunicationError) or _is_mpi_error(error):
        return EXIT_COMMUNICATION
    return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILURE


def format_error(error: BaseException) -> str:
    """Return one line for an expected failure, and a traceback for a bug."""
    if isinstance(error, MemoryError):
        return f"error: out of memory: {error}"
    if _is_mpi_error(error):
        return f"error: MPI failed: {error}"
    if isinstance(error, InputError | DivergedError | CommunicationError | OSError):
        return f"error: {error}"
    return "".join(traceback.format_exception(error)).rstrip()


def _is_mpi_error(error: BaseException) -> bool:
    mpi = sys.modules.get("mpi4py.MPI")  # importing it would load the library
    return mpi is not None and isinstance(error, mpi.Exception)
