"""The metadata that a run writes into its result: `/params`, provenance and the fingerprint."""

from dataclasses import dataclass
from typing import Any

from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.options import Options, TrainingOptions, serialize_options
from hpcembed.runtime.timings import Timings
from hpcembed.runtime.training.callbacks import TrainingState
from hpcembed.runtime.training.history import History
from hpcembed.runtime.training.provenance import Provenance, collect_provenance
from hpcembed.storage.fingerprint import Fingerprint


@dataclass
class RunMetadata:
    """What a result records about the run that produced it.

    `params` starts as the serialized options. The run then records there each value that it
    resolves, such as a default that depends on the data.
    """

    params: dict[str, Any]
    provenance: Provenance
    fingerprint: Fingerprint

    @classmethod
    def from_options(cls, options: Options, context: ExecutionContext) -> "RunMetadata":
        """Collective. Return the metadata of a run that starts now."""
        device, communicator = context.device, context.communicator
        params = serialize_options(options)
        params |= {"device": device.kind, "threads": device.threads, "ranks": communicator.size}
        if "transport" in params:
            params["transport"] = context.collectives.transport.name
        has_checkpoint = isinstance(options, TrainingOptions) and options.checkpoint is not None
        if has_checkpoint:
            del params["checkpoint"]  # a checkpoint must resume after it is moved
        fingerprint = Fingerprint(context, is_enabled=has_checkpoint)
        return cls(params, collect_provenance(device, communicator), fingerprint)

    def make_history(self, timings: Timings, state: TrainingState | None = None) -> History:
        """Return the history of the run so far. `state` is omitted if nothing was trained."""
        state = state or TrainingState()
        return History(
            loss=state.losses,
            seconds=dict(timings.seconds),
            bytes_sent=state.bytes_sent.copy(),
            provenance=self.provenance,
        )
