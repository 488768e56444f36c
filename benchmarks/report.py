"""Summary statistics, and the Markdown tables in which the suites print them."""

from collections.abc import Sequence

import numpy as np

from hpcembed.runtime.training.history import History


def print_header(title: str, *column_names: str) -> None:
    print(f"\n{title}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*values: object) -> None:
    print("| " + " | ".join(map(str, values)) + " |", flush=True)


def format_mean_and_std(values: Sequence[float], format_spec: str) -> str:
    """Format the mean of `values`, and their standard deviation if there are several."""
    deviation = f" ± {np.std(values, ddof=1):{format_spec}}" if len(values) > 1 else ""
    return f"{np.mean(values):{format_spec}}{deviation}"


def format_scores(scores_by_seed: Sequence[Sequence[float]]) -> str:
    """Format the mean and standard deviation over seeds of each metric, separated by slashes."""
    scores_by_metric = zip(*scores_by_seed, strict=True)
    return " / ".join(format_mean_and_std(scores, ".1f") for scores in scores_by_metric)


def sum_phase_seconds(history: History, *phases: str) -> float:
    """Return the total seconds of `phases`. A phase that did not run counts as zero."""
    return sum(history.seconds.get(phase, 0) for phase in phases)
