"""Detection of a first or last row that contains the sums or the means of the other rows.

The evidence is the probability that a data row would match those statistics as closely,
so it needs no label. A label such as Total only lowers the evidence that is required.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hpcembed.readers.values import match_pattern

SUMMARY_ROW_MESSAGE = (
    "this row contains the sums or the means of the other rows; remove it or, if it is data, move "
    "it to the middle of the input"
)

_SAMPLE_ROWS_PER_END = 32
_MAX_TRAILING_ROWS = 3  # such as the total, the mean and the count
_MAX_PROBABILITY = 1e-5
_MAX_PROBABILITY_WITH_LABEL = 0.05
_MAX_TARGET_PROBABILITY = 0.1
_MIN_VALUES = 2  # per column, besides the candidate row
_MIN_ROWS_WITHOUT_LABEL = 4
_COMPARISONS_PER_COLUMN = 4  # corrects for testing several statistics and rows
_SUM_TOLERANCE = 0.001  # relative; the rows may have been rounded after they were summed
_SUM_TOLERANCE_WITH_LABEL = 0.01
_MAX_ROUNDING_ERROR = 0.05  # relative; for rounding to tens, hundreds and so on
_FLOAT32_DIGITS = 7
_FLOAT32_ERROR = 1e-6  # relative; accumulated over a column
_MAX_UNSCREENED_ROWS = 1000
_LABEL_PATTERN = (
    r"(?i)(?:^|\PL)(?:(?:sub)?tota+l(?:s|es?|t)?|sum(?:s|me|ma?|a)?|som(?:a|me|ma)|gesamt\pL*"
    r"|insgesamt|razem|celkem|toplam|yhteensä|итого|всего|合计|合計|总计|總計|합계|all|overall"
    r"|mean|average|avg|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|среднее|平均)(?:\PL|$)"
)


@dataclass
class RowStatistics:
    """The column sums of consecutive rows, and a sample of the rows at both ends.

    The last column is the target, or NaN if there is no numeric target.
    """

    row_count: int
    sums: np.ndarray
    counts: np.ndarray  # the number of values that are not NaN, per column
    sample_indices: np.ndarray
    sample_values: np.ndarray  # (sample rows, columns)
    sample_has_label: np.ndarray

    @classmethod
    def concatenate(cls, parts: list["RowStatistics"]) -> "RowStatistics":
        """Return the statistics of the rows of all `parts`, in order."""
        *starts, row_count = np.cumsum([0, *(part.row_count for part in parts)]).tolist()
        indices = np.concatenate(
            [start + part.sample_indices for start, part in zip(starts, parts, strict=True)]
        )
        is_kept = np.isin(indices, get_sample_indices(row_count))
        return cls(
            row_count,
            np.sum([part.sums for part in parts], axis=0),
            np.sum([part.counts for part in parts], axis=0),
            indices[is_kept],
            np.concatenate([part.sample_values for part in parts])[is_kept],
            np.concatenate([part.sample_has_label for part in parts])[is_kept],
        )


def get_sample_indices(row_count: int) -> np.ndarray:
    """Return the sorted indices of the rows that `RowStatistics` samples."""
    head_stop = min(_SAMPLE_ROWS_PER_END, row_count)
    return np.r_[:head_stop, max(head_stop, row_count - _SAMPLE_ROWS_PER_END) : row_count]


def is_summary_label(strings: pa.Array) -> np.ndarray:
    """Match the strings that contain a word such as Total or Mean."""
    return match_pattern(strings, _LABEL_PATTERN)


def find_summary_value(values: np.ndarray, text_columns: list[pa.Array]) -> int | None:
    """Apply `find_summary_row` to a list with one numeric column, whose `values` are finite."""
    indices = get_sample_indices(len(values))
    has_label = np.any([is_summary_label(column.take(indices)) for column in text_columns], axis=0)
    totals = np.array([values.sum()]), np.array([len(values)])
    statistics = RowStatistics(len(values), *totals, indices, values[indices, None], has_label)
    return find_summary_row(statistics)


def may_have_summary_row(statistics: RowStatistics) -> bool:
    """Return false for most large tables without a summary row. Only the target's sum is used."""
    if statistics.row_count <= _MAX_UNSCREENED_ROWS:
        return True
    other_rows = slice(1, -_MAX_TRAILING_ROWS)
    candidates = np.delete(statistics.sample_values, other_rows, axis=0)
    others = statistics.sample_values[other_rows]
    labels = statistics.sample_has_label
    if labels.any() and not labels[other_rows].any():
        return True
    with np.errstate(all="ignore"):
        outlier_counts = (abs(candidates) > 2 * np.fmax.reduce(abs(others), axis=0)).sum(axis=1)
        value_counts = (abs(candidates) > 0).sum(axis=1)
        targets = candidates[:, -1]
        errors = abs(targets - (statistics.sums[-1] - targets) / (statistics.counts[-1] - 1))
        max_errors = np.minimum(_compute_rounding_errors(targets), others[:, -1].std() / 10)
    return bool(((2 * outlier_counts >= value_counts.clip(min=1)) | (errors < max_errors)).any())


def find_summary_row(statistics: RowStatistics, table_count: int = 1) -> int | None:
    """Return the index of a row that summarizes the rows above or below it, or None.

    Each of `table_count` tables needs more evidence, so that false positives do not accumulate.
    """
    sample_count = len(statistics.sample_indices)
    if sample_count <= _MIN_VALUES:
        return None
    first_trailing = max(sample_count - _MAX_TRAILING_ROWS, _MIN_VALUES)
    candidates = [(row, slice(row)) for row in range(first_trailing, sample_count)]
    with np.errstate(all="ignore"):  # NaN and infinite values match nothing
        for row, other_rows in [*candidates, (0, slice(1, None))]:
            if _is_summary_row(statistics, row, other_rows, table_count):
                return int(statistics.sample_indices[row])
    return None


def _is_summary_row(
    statistics: RowStatistics, row: int, other_rows: slice, table_count: int
) -> bool:
    """Return whether sample row `row` summarizes all rows that `other_rows` is the sample of."""
    values, others = statistics.sample_values[row], statistics.sample_values[other_rows]
    excluded = np.delete(statistics.sample_values, other_rows, axis=0)
    sums = statistics.sums - np.nansum(excluded, axis=0)
    counts = statistics.counts - (~np.isnan(excluded)).sum(axis=0)
    # With subtotals among the rows, their sum is twice the total.
    sum_errors = np.minimum(abs(values - sums), abs(values - sums / 2))
    mean_errors = abs(values - sums / counts)
    rounding_errors = _compute_rounding_errors(values)
    # A zero is no evidence: it is the sum of an all-zero column, and of a standardized one.
    is_tested = np.isfinite(values) & (values != 0) & (counts >= _MIN_VALUES)
    labels = statistics.sample_has_label
    tolerance = _SUM_TOLERANCE_WITH_LABEL if labels[row] else _SUM_TOLERANCE
    is_sum = is_tested & (sum_errors <= rounding_errors + tolerance * abs(values))
    is_mean = is_tested & (mean_errors <= rounding_errors) & ~is_sum
    if 2 * (is_sum | is_mean).sum() < max(is_tested.sum(), 1):
        return False

    # A label that other rows have too may be an ordinary category.
    has_label = labels[row] and not labels[other_rows].any()
    is_outlier = is_sum & (np.fmax.reduce(abs(others), axis=0) < abs(values))
    if has_label and (is_outlier & (abs(values - sums) == sum_errors)).any():
        return True
    probabilities = _compute_probabilities(
        values, others, np.where(is_sum, sum_errors, mean_errors)
    )
    if has_label:
        return probabilities[is_sum | is_mean].prod() <= _MAX_PROBABILITY_WITH_LABEL / table_count
    # In a sequence such as 1, 2, 4, 8, each value is close to the sum of the preceding ones.
    neighbor_ratios = others[-1 if row else 0] / values
    is_sum &= labels[row] | ~((neighbor_ratios >= 0.45) & (neighbor_ratios < 0.7))
    # Features that equal their means may have been imputed, but a target is not.
    is_mean &= (is_sum | is_mean)[-1] and probabilities[-1] <= _MAX_TARGET_PROBABILITY
    probability = probabilities[is_sum | is_mean].prod()
    if (is_sum & is_outlier).any():
        probability /= len(others)
    return len(others) >= _MIN_ROWS_WITHOUT_LABEL and probability <= _MAX_PROBABILITY / table_count


def _compute_probabilities(
    values: np.ndarray, others: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Estimate per column the probability that a row like `others` is within `errors` of `values`.

    A match cannot be closer than the resolution of the column's numbers.
    """
    steps = np.fmin.reduce(_compute_resolutions(np.vstack([values, others])), axis=0)
    radii = np.maximum(errors, steps / 2)
    distances = np.sort(abs(others - values), axis=0)  # NaN sorts last
    counts = (~np.isnan(others)).sum(axis=0)
    median_distances = distances[counts // 2, np.arange(len(values))]
    probabilities = np.maximum(radii / median_distances, (distances <= radii).sum(axis=0) / counts)
    return np.fmin(_COMPARISONS_PER_COLUMN * probabilities, 1)


def _compute_rounding_errors(values: np.ndarray) -> np.ndarray:
    """Return how far each value may be from the number that was rounded to give it."""
    max_errors = np.fmax(_MAX_ROUNDING_ERROR * abs(values), 0.5)
    return np.minimum(_compute_resolutions(values) / 2, max_errors) + _FLOAT32_ERROR * abs(values)


def _compute_resolutions(values: np.ndarray) -> np.ndarray:
    """Return the power of ten of each value's last significant digit, or NaN for 0 and NaN."""
    magnitudes = abs(values)[..., None]
    units = 10.0 ** (np.floor(np.log10(magnitudes)) - np.arange(_FLOAT32_DIGITS))
    remainders = abs(magnitudes - np.round(magnitudes / units) * units)
    is_multiple = remainders <= np.finfo(np.float32).eps * magnitudes
    resolutions = np.where(is_multiple, units, units[..., -1:]).max(axis=-1)
    return np.where(values == 0, np.nan, resolutions)
