"""The record of a run that every result stores."""

from dataclasses import dataclass, field

import numpy as np

from hpcembed.runtime.training.provenance import Provenance


@dataclass
class History:
    """The losses, timings and origin of a run.

    Attributes
    ----------
    loss : numpy.ndarray
        Mean training loss of each epoch or boosting round.
    seconds : dict of str to float
        Time spent in each phase.
    bytes_sent : numpy.ndarray
        Bytes that the rank passed to collectives in each epoch or boosting round.
    metrics : dict of str to numpy.ndarray
        Validation scores after each boosting round, by metric name.
    provenance : dict
        The version, command, start time, devices and inputs of the run.
    """

    loss: np.ndarray = field(default_factory=lambda: np.empty(0))
    seconds: dict[str, float] = field(default_factory=dict)
    bytes_sent: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    metrics: dict[str, np.ndarray] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=dict)
