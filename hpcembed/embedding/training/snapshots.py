"""Snapshots: complete result files that are written after selected epochs."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hpcembed.embedding.options import EmbeddingOptions
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.training.callbacks import Callback, TrainingState
from hpcembed.storage.atomic import check_output
from hpcembed.storage.checkpoints import SaveFunction
from hpcembed.storage.metadata import RunMetadata
from hpcembed.storage.output_lock import lock_output


@dataclass
class SnapshotCallback(Callback):
    """Saves the vectors after each epoch in `paths_by_epoch`."""

    paths_by_epoch: dict[int, Path]
    save: SaveFunction
    context: ExecutionContext
    metadata: RunMetadata

    def after_iteration(self, state: TrainingState) -> bool:
        """Collective. Write the snapshot of the epoch that just ended, if it has one."""
        communicator, timings = self.context.communicator, self.context.timings
        if path := self.paths_by_epoch.get(int(state.completed_iterations)):
            with timings.measure_phase("snapshot"), ExitStack() as stack:
                communicator.bcast_from_root(lambda: stack.enter_context(lock_output(path)))
                self.save(path, self.metadata.make_history(timings, state), {})
        return False


def resolve_snapshot_paths(options: EmbeddingOptions) -> dict[int, Path]:
    """Return the path of each snapshot by epoch. Raise InputError if one cannot be written."""
    interval, base_path = options.snapshot_every, options.snapshot_path
    if not (interval or base_path):
        return {}
    if not interval or interval > options.epochs:
        raise InputError(
            f"snapshots need a snapshot_every of at most epochs={options.epochs}, not {interval}"
        )
    if not base_path or Path(base_path).is_dir():
        raise InputError(
            f"snapshot_every={interval} needs a snapshot_path that names a file, such as "
            f"run/words.h5, not {base_path}"
        )
    base_path = Path(base_path)
    paths_by_epoch = {
        epoch: base_path.with_name(f"{base_path.stem}.epoch-{epoch}.h5")
        for epoch in range(interval, options.epochs + 1, interval)
    }
    for path in paths_by_epoch.values():
        check_output(path, options.get_input_files())
    return paths_by_epoch
