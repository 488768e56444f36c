"""The text report of a file summary."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np

from hpcembed.inspection.formatting import escape_unprintable, format_table, wrap_items
from hpcembed.inspection.summary import FileSummary

_MAX_LISTED_ITEMS = 15
_HISTORY_ROW_COUNT = 10
_MAX_BAR_WIDTH = 30
_MAX_LINE_WIDTH = 98
_GROUPS_WITH_SECTIONS = ("history", "provenance")  # not repeated in the list of datasets


def format_report(summary: FileSummary) -> str:
    """Return the text that `hpcembed inspect` prints."""
    settings = (f"{name}={value}" for name, value in summary["settings"].items())
    importances = summary.get("importances", {})
    sections = {
        "Provenance": format_table(_iter_provenance_rows(summary["provenance"])),
        "Settings": wrap_items(settings, _MAX_LINE_WIDTH),
        "Datasets": format_table(_iter_dataset_rows(summary["shapes"])),
        "Training history": format_table(_iter_history_rows(summary)),
        "Seconds by phase": _format_bar_chart(summary["seconds"], ".2f"),
        "Importances, as fractions of the total gain": _format_bar_chart(importances, ".1%"),
    }
    lines = [f"{summary['file']}: {format_status(summary)}"]
    if summary["claimed_by"]:
        lines.append(f"The output is locked by {summary['claimed_by']}.")
    if summary["checkpoint"]:
        lines.append(f"An unfinished run has a checkpoint in {summary['checkpoint']}.")
    for title, section_lines in sections.items():
        if section_lines:
            lines += ["", title, *(f"  {line}" for line in section_lines)]
    return "\n".join(map(escape_unprintable, lines))


def format_status(summary: FileSummary) -> str:
    """Return the result's kind, its algorithm or objective, and its progress, in one line."""
    progress, settings = summary["progress"], summary["settings"]
    description = summary["kind"]
    if algorithm := settings.get("algorithm") or settings.get("objective"):
        description += f" ({algorithm})"
    if progress["of"] is None:
        return description
    state = "finished" if progress["finished"] else "unfinished"
    completed = round(progress["done"], 2)
    return f"{description}, {state} after {completed:.12g} of {progress['of']} {progress['unit']}"


def get_iteration_name(summary: FileSummary) -> str:
    """Return "epoch" or "round"."""
    return summary["progress"]["unit"].removesuffix("s")


def _iter_provenance_rows(provenance: dict[str, Any]) -> Iterator[list[str]]:
    for name, value in provenance.items():
        if value is None:
            continue
        items = value if isinstance(value, list) else [str(value)]
        if name == "devices":
            items = [f"{len(list(group))} x {device}" for device, group in groupby(items)]
        for index, item in enumerate(_truncate_list(items)):
            yield [name.replace("_", " ") if index == 0 else "", item]


def _iter_dataset_rows(layouts: dict[str, dict[str, Any]]) -> Iterator[list[str]]:
    """Yield the name, shape and type of the first datasets in each HDF5 group."""
    for group, members in groupby(layouts, lambda name: name.rpartition("/")[0]):
        if group.split("/")[0] in _GROUPS_WITH_SECTIONS:
            continue
        for name in _truncate_list(list(members)):
            layout = layouts.get(name, {"shape": [], "type": ""})  # blank for "and N more"
            yield [name, " x ".join(f"{size:,}" for size in layout["shape"]), layout["type"]]


def _iter_history_rows(summary: FileSummary) -> Iterator[list[str]]:
    """Yield a header, and the loss and metrics at evenly spaced iterations and at the best one."""
    iteration_count = len(summary["loss"])
    if not iteration_count:
        return
    curves = {"training loss": summary["loss"], **summary["metrics"]}
    yield [get_iteration_name(summary), *curves, ""]
    best_round = summary["settings"].get("best_round")
    iterations = np.linspace(1, iteration_count, _HISTORY_ROW_COUNT).round().astype(int).tolist()
    for iteration in sorted({*iterations, best_round or iteration_count}):
        values = (curve[iteration - 1] for curve in curves.values())
        fields = ("-" if value is None else f"{value:.5g}" for value in values)
        yield [str(iteration), *fields, "best" if iteration == best_round else ""]


def _format_bar_chart(values_by_name: dict[str, float], format_spec: str) -> list[str]:
    value_per_char = (max(values_by_name.values(), default=0) or 1) / _MAX_BAR_WIDTH
    listed = dict(islice(values_by_name.items(), _MAX_LISTED_ITEMS))
    label_width = max((len(format(value, format_spec)) for value in listed.values()), default=0)
    rows = (
        [name, format(value, format_spec).rjust(label_width), "#" * round(value / value_per_char)]
        for name, value in listed.items()
    )
    return [*format_table(rows), *_format_omitted_count(len(values_by_name))]


def _truncate_list(items: Sequence[str]) -> list[str]:
    return [*items[:_MAX_LISTED_ITEMS], *_format_omitted_count(len(items))]


def _format_omitted_count(item_count: int) -> list[str]:
    """Return the line that ends a truncated list, or no line if all items are listed."""
    omitted_count = item_count - _MAX_LISTED_ITEMS
    return [f"and {omitted_count:,} more"] if omitted_count > 0 else []
