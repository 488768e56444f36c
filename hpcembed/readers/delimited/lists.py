"""Readers of small lists that fit in memory: word counts, analogies, word pairs and labels."""

import re

import numpy as np
import pyarrow as pa

from hpcembed.readers.delimited.header import detect_header
from hpcembed.readers.delimited.lines import DelimitedLines, read_lines
from hpcembed.readers.delimited.row_type import RowType
from hpcembed.readers.delimited.sample import HeaderHints, SampleRow
from hpcembed.readers.files.discovery import Paths, find_files
from hpcembed.readers.files.input_file import InputFile
from hpcembed.readers.files.sharding import find_overlaps
from hpcembed.readers.options import UTF_8
from hpcembed.readers.summary_rows import SUMMARY_ROW_MESSAGE, find_summary_value
from hpcembed.readers.values import detect_decimal_mark, is_number, to_numpy

_LABEL_COLUMN_NAMES = frozenset({"label", "labels", "class"})
_LABEL_HINTS = HeaderHints(column_names=_LABEL_COLUMN_NAMES, numeric_columns=())
_RATING_COLUMN = 2
_RATING_NAME = re.compile(
    r"(?i)scor|sim|rating|human|mean|av(?:g|erage)|gold|relat|label|value|weight|judg"
)
_HEADER_ADVICE = " (if the line is a header, start it with #)"
_COLUMN_NUMBER = re.compile(r"(?i)\d+$|(?:^|[ _-])[ab]$")  # as in word1 and word_b


def read_word_counts(paths: Paths, encoding: str) -> tuple[pa.Array, np.ndarray]:
    """Return the words and their counts. The count may also come first, as `uniq -c` writes it."""
    words = [pa.array([], pa.large_string())]
    counts = [np.empty(0)]
    for path in find_files(paths):
        batches = list(map(_drop_empty_word, read_lines(InputFile(path, encoding), verbatim=True)))
        for lines in batches:
            lines.require_all(lines.field_counts == 2, "expected a word and its count")
        count_column = int(_count_numbers(batches, 1) >= _count_numbers(batches, 0))
        batches = _drop_header(batches, count_column)
        file_counts = []
        for lines in batches:
            values = lines.parse_finite_column(count_column, "count")
            is_valid = (values >= 0) & (values % 1 == 0)
            lines.require_all(is_valid, "the count is not a non-negative integer")
            file_counts.append(values)
            words.append(lines.get_column(1 - count_column))
        _reject_summary_line(batches, file_counts, [1 - count_column])
        counts += file_counts
    return pa.concat_arrays(words), np.concatenate(counts).astype(np.int64)


def read_analogies(paths: Paths, encoding: str) -> list[tuple[str, list[str]]]:
    """Return each question's section and four words. A line that starts with : names a section."""
    questions = []
    for path in find_files(paths):
        section = path.name
        for lines in read_lines(InputFile(path, encoding)):
            rows = lines.fields.to_pylist()
            section_mask = np.array([words[0].startswith(":") for words in rows])
            is_valid = section_mask | (lines.field_counts == 4)
            lines.require_all(is_valid, "an analogy must have four words")
            for words, is_section in zip(rows, section_mask, strict=True):
                if is_section:
                    section = " ".join(words).lstrip(": ")
                else:
                    questions.append((section, words))
    return questions


def read_similarity_pairs(paths: Paths, encoding: str) -> list[tuple[str, str, float]]:
    """Return the two words and the similarity rating of each line."""
    pairs: list[tuple[str, str, float]] = []
    for path in find_files(paths):
        batches = list(read_lines(InputFile(path, encoding)))
        for lines in batches:
            lines.require_all(lines.field_counts == 3, "expected two words and their rating")
        if batches and _has_pair_column_names(batches[0].fields[0].as_py()):
            batches = _drop_header(batches, _RATING_COLUMN)
        file_ratings = []
        for lines in batches:
            words = (lines.get_column(column).to_pylist() for column in (0, 1))
            decimal = detect_decimal_mark(lines.get_column(_RATING_COLUMN))
            ratings = lines.parse_finite_column(_RATING_COLUMN, "rating", decimal, _HEADER_ADVICE)
            pairs += zip(*words, ratings.tolist(), strict=True)
            file_ratings.append(ratings)
        _reject_summary_line(batches, file_ratings, [0, 1])
    return pairs


def read_labels(paths: Paths, encoding: str = UTF_8) -> list[tuple[str, str]]:
    """Return (key, label) pairs.

    Each line has a key and one or more labels, unless a header names the label column.
    """
    pairs: list[tuple[str, str]] = []
    for path in find_files(paths):
        rows = []
        for lines in read_lines(InputFile(path, encoding)):
            lines.require_all(lines.field_counts > 1, "expected a key and its labels")
            rows += lines.fields.to_pylist()
        if not rows:
            continue
        names = [field.lower() for field in rows[0]]
        if detect_header([SampleRow(names)], _LABEL_HINTS).row_type is RowType.HEADER:
            key_column, label_columns = _select_label_columns(names)
            rows = rows[1:]
        else:
            key_column = 0 if names[0] else 1  # pandas' index has no name
            label_columns = slice(key_column + 1, None)
        pairs += [(row[key_column], label) for row in rows for label in row[label_columns] if label]
    return pairs


def _select_label_columns(names: list[str]) -> tuple[int, slice]:
    """Return the key column and the label columns, given a header that names the labels."""
    label_column = next(index for index, name in enumerate(names) if name in _LABEL_COLUMN_NAMES)
    other_columns = (index for index, name in enumerate(names) if name and index != label_column)
    key_column = next(other_columns, 0)
    allows_several_labels = len(names) == 2 and key_column == 0
    return key_column, slice(label_column, None if allows_several_labels else label_column + 1)


def _has_pair_column_names(fields: list[str]) -> bool:
    """Return whether a line names columns, as opposed to being a pair with a word as its rating."""
    first, second, rating = fields
    is_numbered = _COLUMN_NUMBER.search(first) and _COLUMN_NUMBER.search(second)
    return bool(is_numbered or _RATING_NAME.search(rating))


def _reject_summary_line(
    batches: list[DelimitedLines], values: list[np.ndarray], text_columns: list[int]
) -> None:
    """Raise InputError if a line of a file has the sum or the mean of the other lines' values."""
    if not batches:
        return
    strings = [
        pa.concat_arrays([lines.get_column(column) for lines in batches]) for column in text_columns
    ]
    row = find_summary_value(np.concatenate(values), strings)
    if row is not None:
        ((index, rows),) = find_overlaps(list(map(len, batches)), range(row, row + 1))
        raise batches[index].chunk.make_error(
            batches[index].offsets[rows.start], SUMMARY_ROW_MESSAGE
        )


def _drop_empty_word(lines: DelimitedLines) -> DelimitedLines:
    """Drop the lines that have only a count, which `uniq -c` writes for empty lines."""
    return lines[(lines.field_counts > 1) | ~to_numpy(is_number(lines.get_column(0)))]


def _count_numbers(batches: list[DelimitedLines], column: int) -> int:
    return sum(is_number(lines.get_column(column)).true_count for lines in batches)


def _drop_header(batches: list[DelimitedLines], numeric_column: int) -> list[DelimitedLines]:
    """Return the non-empty batches of a file, without its header if it has one."""
    batches = list(filter(None, batches))
    if batches:
        hints = HeaderHints(numeric_columns=(numeric_column,))
        if detect_header(batches[0][:1].to_sample_rows(), hints).row_type is RowType.HEADER:
            batches[0] = batches[0][1:]
    return batches
