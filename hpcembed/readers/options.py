"""Options of the commands that read files. Most of them resolve an ambiguity in the input."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Literal

from hpcembed.runtime.errors import InputError
from hpcembed.runtime.option_values import join_names
from hpcembed.runtime.options import Options, declare_option

UTF_8 = "utf-8"
DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}


def _get_codec_name(encoding: Any) -> str:
    """Return the canonical name of a text encoding. Raise InputError if there is no such codec."""
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise InputError(
            f"encoding must be a codec name such as latin-1, cp1252 or utf-16, not {encoding!r}"
        ) from None
    return codecs.lookup(encoding).name


def _reject_row_number(header: Any) -> Any:
    """Raise InputError for an integer: in pandas, `header=0` means that there is a header."""
    if isinstance(header, Integral) and not isinstance(header, bool):
        raise InputError(f"header must be True or False, not the row number {header}")
    return header


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TextOptions(Options):
    """The options of commands that read text files."""

    encoding: str = declare_option(
        UTF_8,
        "Character encoding of the input text files, such as cp1252 or utf-16.",
        serialize=_get_codec_name,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ColumnarOptions(TextOptions):
    """The options that tables and edge lists have in common."""

    header: bool | None = declare_option(
        None,
        "Whether a text file has a line of column names. By default, this is inferred.",
        parse=_reject_row_number,
    )
    delimiter: Literal["auto", "space", "tab", "comma", "semicolon", "bar"] = declare_option(
        "auto", "Field delimiter of text files. auto infers it from the first lines of each file."
    )
    decimal: Literal["auto", "point", "comma"] = declare_option(
        "auto",
        "Decimal separator of numbers in text files. The other character may then be a thousands "
        "separator.",
    )
    dataset: str | None = declare_option(
        None,
        "Dataset or group to read from an HDF5 or NPZ file. By default, all datasets are read.",
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EdgeListOptions(ColumnarOptions):
    """The options of commands that read edge lists."""

    weighted: bool = declare_option(
        True,
        "Read edge weights from the weight column, which is usually the third.",
        inherited=True,
        coupled_with=("columns",),
    )
    columns: str | Sequence[str | int] | None = declare_option(
        None,
        "Columns of the edge list, as SOURCE,TARGET or SOURCE,TARGET,WEIGHT, by name or "
        "zero-based index. By default, they are inferred.",
        flag_type=str | None,
        parse=partial(join_names, "columns"),
    )
    bipartite: bool | None = declare_option(
        None,
        "Whether sources and targets have separate ID spaces, such as users and items. Their keys "
        "are then source:ID and target:ID. By default, this is inferred.",
        inherited=True,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TableOptions(ColumnarOptions):
    """The options of commands that read tables."""

    date_order: Literal["auto", "day-first", "month-first"] = declare_option(
        "auto", "Order of the day and the month in dates such as 01/02/2024."
    )
