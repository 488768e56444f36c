"""The JSON-serializable summary of a result file or a checkpoint."""

import math
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from hpcembed.runtime.errors import InputError
from hpcembed.runtime.option_values import convert_path
from hpcembed.runtime.options import FilePath
from hpcembed.storage.checkpoints import get_default_checkpoint_path
from hpcembed.storage.layouts import CHECKPOINT_POSITION
from hpcembed.storage.output_lock import get_lock_owner
from hpcembed.storage.results import Result, read_outline
from hpcembed.trees.model import boosted_model
from hpcembed.trees.model.importances import compute_named_importances


class Progress(TypedDict):
    """The completed (`done`) and total (`of`) number of epochs or rounds."""

    finished: bool
    done: float
    of: int | None  # None if the result was not trained
    unit: Literal["epochs", "rounds"]


class FileSummary(TypedDict):
    """The output of `hpcembed inspect --json`. docs/inspecting.md describes the keys."""

    file: str
    kind: str
    progress: Progress
    claimed_by: str | None
    checkpoint: str | None
    provenance: dict[str, Any]
    settings: dict[str, Any]
    shapes: dict[str, dict[str, Any]]
    loss: list[float | None]
    metrics: dict[str, list[float | None]]
    seconds: dict[str, float]
    importances: NotRequired[dict[str, float]]


def inspect(path: FilePath) -> FileSummary:
    """Return the summary of a result file or checkpoint that `hpcembed inspect --json` prints.

    Parameters
    ----------
    path : str or path-like
        Result file or checkpoint. If it is the output of a job that has not written it yet, the
        checkpoint at the default path is summarized instead.

    Returns
    -------
    dict
        JSON-serializable values under the keys `file`, `kind`, `progress`, `claimed_by`,
        `checkpoint`, `provenance`, `settings`, `shapes`, `loss`, `metrics`, `seconds` and, for
        trees, `importances`.

    Raises
    ------
    InputError
        If neither the file nor its checkpoint exists, or if the file is not a valid result.
    """
    path = Path(convert_path("path", path))
    if path.is_dir():
        raise InputError(f"{path} is a directory, not a result file")
    checkpoint = get_default_checkpoint_path(path)
    lock_owner = get_lock_owner(path)
    if not path.exists() and checkpoint.exists():
        path = checkpoint
    if not path.exists() and lock_owner:
        raise InputError(f"{path} is locked by {lock_owner}, which has written no checkpoint yet")
    result, headers = read_outline(path, CHECKPOINT_POSITION)
    history = result.history
    summary: FileSummary = {
        "file": str(path),
        "kind": result.kind,
        "progress": _compute_progress(result),
        "claimed_by": lock_owner or None,
        "checkpoint": str(checkpoint) if checkpoint != path and checkpoint.exists() else None,
        "provenance": history.provenance | {"ranks": result.params.get("ranks")},
        "settings": result.params,
        "shapes": {
            name: {"shape": list(header.shape), "type": header.type_name}
            for name, header in headers.items()
        },
        "loss": _convert_to_json(history.loss),
        "metrics": {name: _convert_to_json(scores) for name, scores in history.metrics.items()},
        "seconds": _sort_descending(history.seconds),
    }
    if result.kind == boosted_model.KIND:
        model = boosted_model.BoostedModel.load(path)
        summary["importances"] = _compute_importances(model)
    return summary


def _compute_progress(result: Result) -> Progress:
    is_tree_model = result.kind == boosted_model.KIND
    unit: Literal["epochs", "rounds"] = "rounds" if is_tree_model else "epochs"
    total = result.params.get(unit)
    if CHECKPOINT_POSITION in result.datasets:
        numerator, denominator = result.datasets[CHECKPOINT_POSITION].tolist()
        return {"finished": False, "done": numerator / denominator, "of": total, "unit": unit}
    completed = len(result.history.loss)
    # Trees with fewer rounds stopped early, whereas vectors with fewer epochs are a snapshot.
    is_finished = is_tree_model or completed >= (total or 0)
    return {"finished": is_finished, "done": completed, "of": total, "unit": unit}


def _compute_importances(model: boosted_model.BoostedModel) -> dict[str, float]:
    """Return each column's fraction of the total gain."""
    fractions = compute_named_importances(model, "gain")
    if model.schema.feature_names:
        return fractions
    # There may be many unnamed features, so those that no split uses are omitted.
    return {name: fraction for name, fraction in fractions.items() if fraction}


def _convert_to_json(values: np.ndarray) -> list[float | None]:
    """Return `values` as a list, with None for those that JSON cannot represent, such as NaN."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _sort_descending(values_by_name: dict[str, float]) -> dict[str, float]:
    return dict(sorted(values_by_name.items(), key=lambda item: -item[1]))
