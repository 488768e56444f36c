"""The plot of a file summary. Matplotlib is optional, so it is imported on use."""

import warnings
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from hpcembed.embedding import vectors
from hpcembed.embedding.neighbours import normalize_vectors
from hpcembed.inspection.formatting import escape_unprintable
from hpcembed.inspection.report import format_status, get_iteration_name
from hpcembed.inspection.summary import FileSummary
from hpcembed.runtime.errors import InputError
from hpcembed.storage.atomic import write_atomically

_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_BARS = 25
_MAX_CURVES = 4
_MAX_MARKED_POINTS = 20
_MAX_PROJECTED_KEYS = 1000
_MAX_LABEL_LENGTH = 28
_MIN_TSNE_SIZE = 4  # in both points and dimensions
_MAX_PERPLEXITY = 30
_PRIMARY_COLOUR = "#2a6f97"
_SCATTER_COLOUR = "#a9c6d8"
_RC_PARAMS = {
    "text.parse_math": False,  # a key such as $x$ is literal text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "svg.fonttype": "none",
}


def write_plot(summary: FileSummary, path: Path) -> None:
    """Plot `summary` in the image format that the suffix of `path` selects."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"cannot write {path}: --plot must end in one of {', '.join(_SUFFIXES)}")
    try:
        from matplotlib import rc_context
    except ImportError as error:
        raise InputError("--plot requires Matplotlib; run `pip install matplotlib`") from error

    with rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _make_figure(summary)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, format=path.suffix[1:].lower())


def _make_figure(summary: FileSummary) -> Any:
    """Return a figure with curves and timings, and a side panel of importances or vectors."""
    from matplotlib.figure import Figure

    curves = {"Training loss": summary["loss"]} if summary["loss"] else {}
    curves |= {f"Validation {name}": values for name, values in summary["metrics"].items()}
    curves = dict(islice(curves.items(), _MAX_CURVES))
    has_side_panel = summary["kind"] == vectors.KIND or "importances" in summary

    figure = Figure((13, 7.5) if has_side_panel else (6, 3), dpi=130, layout="constrained")
    title = f"{Path(summary['file']).name}: {format_status(summary)}"
    figure.suptitle(escape_unprintable(title), size=12)
    side_columns = ["side", "side"] if has_side_panel else []
    panels = figure.subplot_mosaic([[name, *side_columns] for name in (*curves, "seconds")])
    for name, values in curves.items():
        _draw_curve(panels[name], name, values, summary)
    _draw_bar_chart(panels["seconds"], "Seconds by phase", summary["seconds"], "{:.2f}")
    if "importances" in summary:
        importances = summary["importances"]
        _draw_bar_chart(panels["side"], "Fraction of the total gain", importances, "{:.1%}")
    elif has_side_panel:
        _draw_projection(panels["side"], vectors.Vectors.load(summary["file"]))
    return figure


def _draw_curve(axes: Any, title: str, values: list[float | None], summary: FileSummary) -> None:
    marker = "o" if len(values) <= _MAX_MARKED_POINTS else None
    iterations = np.arange(len(values)) + 1
    axes.plot(iterations, np.array(values, float), color=_PRIMARY_COLOUR, marker=marker)
    if best_round := summary["settings"].get("best_round"):
        axes.axvline(best_round, color="grey", linestyle=":", label=f"best round, {best_round}")
        axes.legend(frameon=False)
    axes.set(title=title, xlabel=get_iteration_name(summary))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.grid(axis="y", alpha=0.3)


def _draw_bar_chart(
    axes: Any, title: str, values_by_name: dict[str, float], label_format: str
) -> None:
    plotted = dict(islice(values_by_name.items(), _MAX_BARS))
    if len(plotted) < len(values_by_name):
        title += f" (the first {len(plotted)} of {len(values_by_name):,})"
    positions = range(len(plotted))
    bars = axes.barh(positions, list(plotted.values()), color=_PRIMARY_COLOUR)
    axes.bar_label(bars, fmt=label_format, padding=3)
    axes.set(title=title, xticks=[], yticks=positions, yticklabels=[*map(_format_label, plotted)])
    axes.margins(x=0.12, y=0.02)
    axes.invert_yaxis()
    axes.spines["bottom"].set_visible(False)


def _draw_projection(axes: Any, embedding: vectors.Vectors) -> None:
    """Draw the most frequent keys, and label them in that order unless the labels overlap."""
    points = _project_to_2d(normalize_vectors(embedding.vectors[:_MAX_PROJECTED_KEYS]))
    axes.scatter(*points.T, s=8, color=_SCATTER_COLOUR, linewidths=0)
    axes.set(title=f"t-SNE of the normalized vectors of the {len(points):,} most frequent keys")
    axes.margins(0.06)
    axes.set_axis_off()
    axes.figure.draw_without_rendering()
    label_boxes: list[Any] = []
    for key, point in zip(embedding.keys, points, strict=False):
        label = axes.text(
            *point, _format_label(key), size=7, ha="center", va="center", in_layout=False
        )
        box = label.get_window_extent().padded(1)
        if box.count_overlaps(label_boxes):
            label.remove()
        else:
            label_boxes.append(box)


def _project_to_2d(points: np.ndarray) -> np.ndarray:
    """Return the t-SNE projection, or the first two coordinates of a degenerate input."""
    if min(points.shape) < _MIN_TSNE_SIZE or not np.ptp(points, axis=0).any():
        return np.pad(points, ((0, 0), (0, 1)))[:, :2]
    from sklearn.manifold import TSNE

    perplexity = min(_MAX_PERPLEXITY, (len(points) - 1) / 3)
    return TSNE(perplexity=perplexity, random_state=0).fit_transform(points)


def _format_label(text: str) -> str:
    text = escape_unprintable(text)
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}…"
