"""The summary tables of the quality suite."""

from collections import defaultdict
from statistics import fmean, geometric_mean
from typing import NamedTuple

from benchmarks.report import print_header, print_row

BASELINE_TOOLS = ("xgboost", "lightgbm", "catboost")
NO_PAIRS_TABLE = "amazon, no pairs"  # hpcembed without `category_pairs`
# Every library separates its classes, so a ratio of losses there compares values close to 0.
SEPARABLE_TABLE = "agaricus"


class FitRecord(NamedTuple):
    """The result of one fit. If `failure` is set, `loss` and `seconds` are None."""

    table: str
    tool: str
    split_seed: int
    loss: float | None = None
    seconds: float | None = None
    failure: str | None = None


class TableSummary(NamedTuple):
    """Each tool's means over the splits that all tools without a failure have completed."""

    split_count: int
    losses: dict[str, float]
    seconds: dict[str, float]
    failures: dict[str, str]


def summarize_table(records: list[FitRecord]) -> TableSummary:
    """Summarize the records of one table. The last record of a tool and split takes precedence."""
    latest_records = {(record.tool, record.split_seed): record for record in records}.values()
    failures = {record.tool: record.failure for record in latest_records if record.failure}
    records_by_tool = defaultdict(dict)
    for record in latest_records:
        if record.tool not in failures:
            records_by_tool[record.tool][record.split_seed] = record
    seeds = {record.split_seed for record in records}.intersection(*records_by_tool.values())
    losses, seconds = {}, {}
    for tool, records_by_seed in records_by_tool.items() if seeds else ():
        losses[tool] = fmean(records_by_seed[seed].loss for seed in seeds)
        seconds[tool] = fmean(records_by_seed[seed].seconds for seed in seeds)
    return TableSummary(len(seeds), losses, seconds, failures)


def print_means(summaries: dict[str, TableSummary], tools: list[str]) -> None:
    hpcembed_tools = [tool for tool in tools if tool not in BASELINE_TOOLS]
    ratio_names = [f"{tool} / best baseline" for tool in hpcembed_tools]
    print_header("Mean loss (mean fit time, s)", "table", "splits", *tools, *ratio_names)
    for table, (split_count, losses, seconds, failures) in summaries.items():
        means = {tool: f"{losses[tool]:.5g} ({seconds[tool]:.2f})" for tool in losses} | failures
        baseline_losses = [losses[tool] for tool in BASELINE_TOOLS if tool in losses]
        ratios = [
            f"{losses[tool] / min(baseline_losses):.4f}"
            if tool in losses and baseline_losses
            else ""
            for tool in hpcembed_tools
        ]
        print_row(table, split_count, *(means.get(tool, "") for tool in tools), *ratios)


def print_geometric_means(summaries: dict[str, TableSummary], tools: list[str]) -> None:
    print_header(
        "Geometric means relative to CatBoost",
        *("tool", "loss", f"loss without {SEPARABLE_TABLE}", "fit time", "omitted tables"),
    )
    summaries = {table: summary for table, summary in summaries.items() if table != NO_PAIRS_TABLE}
    for tool in tools:
        loss_ratios, time_ratios = {}, {}
        for table, (_, losses, seconds, _) in summaries.items():
            if tool in losses and "catboost" in losses:
                loss_ratios[table] = losses[tool] / losses["catboost"]
                time_ratios[table] = seconds[tool] / seconds["catboost"]
        omitted_tables = [table for table in summaries if table not in loss_ratios]
        nonseparable_ratios = {
            table: ratio for table, ratio in loss_ratios.items() if table != SEPARABLE_TABLE
        }
        means = [
            f"{geometric_mean(ratios.values()):.4f}" if ratios else ""
            for ratios in (loss_ratios, nonseparable_ratios, time_ratios)
        ]
        print_row(tool, *means, ", ".join(omitted_tables))


def print_summary(records: list[FitRecord]) -> None:
    """Print the means of each table and tool, and their geometric means relative to CatBoost."""
    records_by_table = defaultdict(list)
    for record in records:
        records_by_table[record.table].append(record)
    if NO_PAIRS_TABLE in records_by_table:
        records_by_table[NO_PAIRS_TABLE] += [
            record for record in records_by_table.get("amazon", []) if record.tool in BASELINE_TOOLS
        ]
    summaries = {table: summarize_table(rows) for table, rows in records_by_table.items()}
    tools = list(dict.fromkeys(record.tool for record in records))
    print_means(summaries, tools)
    print_geometric_means(summaries, [tool for tool in tools if tool != "catboost"])
