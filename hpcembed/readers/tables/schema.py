"""The description of a table's features that a model stores in order to encode later input."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hpcembed.readers.precision.encoding import NumberEncoding
from hpcembed.runtime.errors import InputError


@dataclass(frozen=True)
class DateEncoding:
    """The encoding of a date column as the number of days since `origin`."""

    origin: int  # the median day of the training data, in days since the Unix epoch
    order: str  # "day-first" or "month-first", or "" if the training data did not determine it


@dataclass(frozen=True)
class TokenUsage:
    """The missing-value tokens that a column of the training table contains, by their meaning."""

    labels: tuple[str, ...]
    markers: tuple[str, ...]  # those that denote a missing value


@dataclass(eq=False, repr=False)
class EmbeddingLookup:
    """The vectors that replace the values of an embedded column."""

    keys: np.ndarray
    vectors: np.ndarray
    # "keys" looks up entire values only, and "unicode keys" also their NFC or NFD spellings.
    # "words" and "normalized words" also tokenize any value that is not a key.
    lookup_mode: str

    @property
    def dim(self) -> int:
        return self.vectors.shape[1]


@dataclass(frozen=True, eq=False)
class ImplicitExceptions:
    """The features to which `Schema.implicit_values` does not apply, as ascending indices."""

    features: np.ndarray  # those with missing values for "zero", and with stored zeros for "both"
    ambiguous_features: np.ndarray  # those of them that had both zeros and missing values
    has_stored_nan: bool  # whether a sparse training table stored NaN as well as omitting entries


@dataclass
class Schema:
    """The features of a table, and how they are derived from its columns.

    Attributes
    ----------
    feature_count : int
        Number of features. An embedded column contributes one per vector dimension.
    feature_names : list of str or None
        None for arrays and LIBSVM files, whose columns have no names.
    categories : dict of int to ndarray
        Labels (strings or integers) by feature index. A category's code is the index of its label.
    from_libsvm : bool
        Whether the table was read from LIBSVM files. Other such files may have more features.
    implicit_values : {"missing", "zero", "both"}
        Meaning of the entries that a sparse matrix does not store. It is "zero" if the training
        data was dense. It is "both" if that was sparse; the zeros of dense input are then missing
        too. With "missing", input of either form is used as it is.
    implicit_exceptions : ImplicitExceptions or None
        The features in which the training data contradicts "zero" or "both".
    date_encodings : dict of int to DateEncoding
        Encodings by feature index.
    number_encodings : dict of int to NumberEncoding
        Encodings by feature index, only for the features whose values float32 would merge. For a
        date, it applies to the microseconds since the Unix epoch, instead of the date's origin.
    embeddings : dict of str to EmbeddingLookup
        Lookups by column name. Their vectors are the last features, in this order.
    embedded_tokens : dict of int to TokenUsage
        By the first feature of a column of words, in which tokens other than the labels are
        missing. In any other embedded column, a token is missing unless it is a key.
    folds_case : bool
        Whether a value also matches a category that differs in case or by a final period.
    column_names : list of str
        All columns of the table, for matching a table without a header by position.
    role_columns : dict of str to str
        Names of the target, weight, group and offset columns, by role. Several targets have the
        keys `target_0`, `target_1` and so on.
    has_offset : bool
        Whether the training table has offsets, which every later table then needs too.
    """

    feature_count: int
    feature_names: list[str] | None = None
    categories: dict[int, np.ndarray] = field(default_factory=dict)
    from_libsvm: bool = False
    implicit_values: Literal["missing", "zero", "both"] = "missing"
    implicit_exceptions: ImplicitExceptions | None = None
    date_encodings: dict[int, DateEncoding] = field(default_factory=dict)
    number_encodings: dict[int, NumberEncoding] = field(default_factory=dict)
    embeddings: dict[str, EmbeddingLookup] = field(default_factory=dict)
    column_names: list[str] = field(default_factory=list)
    role_columns: dict[str, str] = field(default_factory=dict)
    embedded_tokens: dict[int, TokenUsage] = field(default_factory=dict)
    folds_case: bool = False
    has_offset: bool = False

    @property
    def input_columns(self) -> list[str]:
        """The names of the columns from which the features are derived."""
        return list(self.get_input_columns_by_feature().values())

    @property
    def has_only_numeric_columns(self) -> bool:
        """Whether the table has no categories, dates or embedded columns, and so can be sparse."""
        return not (self.categories or self.date_encodings or self.embeddings)

    @property
    def has_header(self) -> bool:
        """Whether the columns have names other than their indices."""
        names = self.column_names
        is_numbered = names and names == make_positional_names(len(names))
        return bool(self.feature_names and not is_numbered)

    def get_input_columns_by_feature(self) -> dict[int, str]:
        """Return each input column's name, keyed by the index of its first feature."""
        start = self.feature_count - sum(lookup.dim for lookup in self.embeddings.values())
        columns = {feature: self.get_feature_name(feature) for feature in range(start)}
        for name, lookup in self.embeddings.items():
            columns[start] = name
            start += lookup.dim
        return columns

    def get_features_by_input_column(self) -> dict[str, int]:
        """Return the index of each input column's first feature, keyed by the column's name."""
        return {name: feature for feature, name in self.get_input_columns_by_feature().items()}

    def get_feature_name(self, feature: int) -> str:
        return self.feature_names[feature] if self.feature_names else str(feature)

    def get_feature_index(self, feature: str | int, option: str) -> int:
        """Resolve a feature's name or, if no name matches, its index.

        `option` is the name of the parameter that supplied `feature`, for the error message.
        """
        name = str(feature)
        if self.feature_names and name in self.feature_names:
            return self.feature_names.index(name)
        if not (name.isdecimal() and int(feature) < self.feature_count):
            raise InputError(f"{option} names {feature!r}, which is not one of the features")
        return int(feature)


def make_positional_names(column_count: int) -> list[str]:
    """Return the names of columns without a header, which are their indices."""
    return list(map(str, range(column_count)))
