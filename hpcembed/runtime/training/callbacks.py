"""The state of a training loop, and the interface through which callbacks observe and stop it."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np


@dataclass
class TrainingState:
    """The progress of a run, in terms that do not depend on its rank count or device.

    An iteration is an epoch of embedding training or a boosting round. The arrays have one entry
    for each iteration that has started.
    """

    completed_iterations: Fraction = Fraction(0)
    # Columns: the summed loss, and the number of terms in that sum.
    loss_sums: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    bytes_sent: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    scores: dict[str, float] = field(default_factory=dict)  # the latest validation scores

    @property
    def losses(self) -> np.ndarray:
        """The mean loss of each iteration."""
        return self.loss_sums[:, 0] / self.loss_sums[:, 1].clip(min=1)


class Requests(NamedTuple):
    """What a rank asks of all ranks at the end of a round."""

    checkpoint: bool = False
    stop: bool = False  # interrupts the run with Stopped, once the callbacks have handled it


class Callback:
    """Base class of training callbacks. Every hook does nothing by default.

    After each round, the loop calls `get_requests`, `after_round`, `after_iteration` if the round
    ended an iteration, and `handle_requests` if training continues and any rank made a request.
    A callback that calls collectives, or that finishes training, must be present on all ranks.
    """

    def before_training(self, state: TrainingState) -> None:
        """Run before the first round."""

    def get_requests(self) -> Requests:
        """Return this rank's requests. This hook must not call collectives."""
        return Requests()

    def after_round(self, state: TrainingState) -> None:
        """Run after every round."""

    def after_iteration(self, state: TrainingState) -> bool:
        """Return True to finish training early. All ranks must return the same value."""
        return False

    def handle_requests(self, state: TrainingState, requests: Requests) -> None:
        """Act on the union of all ranks' requests."""

    def after_training(self) -> None:
        """Release resources. This hook also runs after an error, so it must not be collective."""
