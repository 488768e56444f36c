"""The selection of a table's columns, and their assignment to features and roles."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from hpcembed.readers.options import TableOptions
from hpcembed.readers.precision.encoding import NumberEncoding
from hpcembed.readers.tables.schema import EmbeddingLookup, Schema, make_positional_names
from hpcembed.readers.tables.table import ROLES
from hpcembed.readers.tables.target_columns import (
    TargetColumns,
    collapse_targets,
    expand_targets,
    get_role,
)
from hpcembed.runtime.errors import InputError

# Only training assigns codes to new categories. Only prediction keeps blank rows, so that its
# output stays aligned with its input.
type Purpose = Literal["training", "validation", "prediction"]
type FeatureType = Literal["number", "date", "category", "key"]

MAX_COLUMNS = 1 << 20
_MAX_LISTED_COLUMNS = 20


@dataclass
class ColumnSelection:
    """The columns to read from a table, each specified by its name or its index.

    If `schema` is given, the features are those of the model that it belongs to. Otherwise they are
    all columns that have no other use.
    """

    # Each role is a column or, for in-memory data, an array. The target may be TargetColumns.
    target: Any = None
    weight: Any = None
    group: Any = None
    offset: Any = None  # may also be a float, which applies to all rows
    default_roles: dict[str, Any] = field(default_factory=dict)  # used if the column exists
    ignore: Any = ()
    categorical: Any = ()
    embedded: dict[str, EmbeddingLookup] = field(default_factory=dict)
    schema: Schema | None = None
    # Those of `schema` if it is given. With None, they are chosen from the rows.
    number_encodings: dict[int, NumberEncoding] | None = None
    purpose: Purpose = "training"
    options: TableOptions = field(default_factory=TableOptions)

    def __post_init__(self) -> None:
        self.ignore = _to_name_list("ignore", self.ignore)
        self.categorical = _to_name_list("categorical", self.categorical)
        if self.schema:
            self.number_encodings = self.schema.number_encodings
            if name := self.schema.role_columns.get("offset"):
                self.default_roles = self.default_roles | {"offset": name}

    @property
    def roles(self) -> dict[str, Any]:
        """The column or array of each role that is set."""
        roles = {role: getattr(self, role) for role in ROLES if getattr(self, role) is not None}
        if isinstance(self.offset, float):
            del roles["offset"]
        return roles

    @property
    def role_columns(self) -> dict[str, str]:
        """The roles that are specified as columns, with the keys of `expand_targets`."""
        roles = expand_targets(self.roles)
        return {key: str(value) for key, value in roles.items() if is_column_key(value)}

    @property
    def role_arrays(self) -> dict[str, Any]:
        """The roles that are specified as arrays."""
        return {role: value for role, value in self.roles.items() if not is_column_key(value)}

    @property
    def is_positional(self) -> bool:
        """Whether the model was trained on a table without a header."""
        return bool(self.schema and self.schema.feature_names and not self.schema.has_header)

    @property
    def expected_columns(self) -> list[str]:
        """The names that a header is expected to contain."""
        if self.is_positional:
            return []
        inputs = self.schema.input_columns if self.schema and self.schema.feature_names else []
        roles = [*self.role_columns.values(), *expand_targets(self.default_roles).values()]
        return [*roles, *inputs, *self.ignore, *self.categorical, *self.embedded]

    def resolve_column_names(
        self, source: object, header: list[str] | None, column_count: int
    ) -> list[str]:
        """Return the names by which the columns of `source`, a file or a frame, are selected.

        Columns are matched by position if `header` is None or the model's table had no header.
        """
        if header:
            header = _match_spellings(header, set(self.expected_columns))
        schema = self.schema
        if not (schema and schema.feature_names):
            return header or make_positional_names(column_count)
        if header and (schema.has_header or set(schema.input_columns) <= set(header)):
            return header
        return _match_by_position(source, schema, column_count)

    def bind_columns(self, source: object, columns: list[str]) -> tuple["ColumnSelection", Schema]:
        """Return this selection with its indices resolved to names, and the table's schema."""
        if len(columns) > MAX_COLUMNS:
            raise InputError(
                f"{source} has {len(columns):,} columns; the maximum is {MAX_COLUMNS:,}"
            )
        selection = self._resolve_indices(columns)._assign_default_roles(columns)
        if self.schema and self.schema.feature_names:
            return selection, replace(self.schema, role_columns=selection.role_columns)
        return selection, selection._build_schema(columns)

    def check_columns(self, source: object, columns: list[str], schema: Schema) -> None:
        """Raise InputError if a required column is absent from `columns` or is ambiguous."""
        counts = Counter(columns)
        required = [*self.role_columns.values(), *schema.input_columns]
        if not self.schema:
            required += [*self.ignore, *self.categorical]
        for name in required:
            if counts[name] > 1 and name not in self.ignore:
                raise InputError(f"{source}: {counts[name]} columns are named {name!r}")
            if not counts[name]:
                listing = ", ".join(columns[:_MAX_LISTED_COLUMNS])
                if len(columns) > _MAX_LISTED_COLUMNS:
                    listing += ", ..."
                raise InputError(f"{source} has no column {name!r}; it has: {listing:.2000}")

    def get_feature_types(self, schema: Schema) -> dict[int, FeatureType]:
        """Return the types that are known before any row is read, by feature index."""
        columns = schema.get_input_columns_by_feature()
        types: dict[int, FeatureType] = {}
        if self.schema:
            for feature in columns:
                if feature in self.schema.categories:
                    types[feature] = "category"
                else:
                    types[feature] = "date" if feature in self.schema.date_encodings else "number"
        else:
            for name in self.categorical:
                types[schema.get_feature_index(name, "categorical")] = "category"
        for feature, name in columns.items():
            if name in schema.embeddings:
                types[feature] = "key"
        return types

    def _resolve_indices(self, columns: list[str]) -> "ColumnSelection":
        """Replace each column index with that column's name. Names take precedence."""
        names = set(columns)

        def resolve_name(key: str) -> str:
            is_index = key not in names and key.removeprefix("-").isdecimal()
            if is_index and -len(columns) <= int(key) < len(columns):
                return columns[int(key)]
            return key

        roles = collapse_targets(
            {role: resolve_name(key) for role, key in self.role_columns.items()}
        )
        return replace(
            self,
            ignore=list(map(resolve_name, self.ignore)),
            categorical=list(map(resolve_name, self.categorical)),
            embedded={resolve_name(key): lookup for key, lookup in self.embedded.items()},
            **roles,
        )

    def _assign_default_roles(self, columns: list[str]) -> "ColumnSelection":
        """Give each unset role its column in `default_roles`, if that has no other use."""
        available_columns = set(columns) - {*self.ignore, *self.role_columns.values()}
        roles: dict[str, Any] = {
            role: name
            for role, name in self.default_roles.items()
            if getattr(self, role) is None
            and available_columns.issuperset(expand_targets({role: name}).values())
        }
        return replace(self, **roles)

    def _build_schema(self, columns: list[str]) -> Schema:
        """Return a schema whose features are the columns that have no other use."""
        for name in (*self.role_columns.values(), *self.ignore, *self.categorical):
            if name in self.embedded:
                raise InputError(
                    f"column {name!r} cannot be embedded and also be the target, the weight, "
                    "the group, the offset, ignored or categorical"
                )
        for key, name in self.role_columns.items():
            if get_role(key) == "target" and name == self.role_columns.get("offset"):
                raise InputError(f"column {name!r} cannot be both the target and the offset")
        # An unnamed column is a saved pandas index, or results from trailing delimiters.
        excluded = {"", *self.role_columns.values(), *self.ignore, *self.embedded}
        feature_names = [name for name in columns if name not in excluded]
        for name, lookup in self.embedded.items():
            feature_names += [f"{name}:{dimension}" for dimension in range(lookup.dim)]
        return Schema(
            len(feature_names),
            feature_names,
            embeddings=self.embedded,
            column_names=columns,
            role_columns=self.role_columns,
        )


def is_column_key(value: Any) -> bool:
    """Return whether the value of a role selects columns, as opposed to being an array."""
    return isinstance(value, str | Integral | TargetColumns)


def _to_name_list(argument_name: str, keys: Any) -> list[str]:
    """Convert None, one column name or index, or an iterable of them, to a list of strings."""
    if keys is None:
        return []
    key_list = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    has_booleans = any(isinstance(key, bool | np.bool_) for key in key_list)
    if has_booleans or (key_list and isinstance(keys, Mapping)):
        raise InputError(f"{argument_name} must list column names or indices, not {keys!r:.200}")
    return list(map(str, key_list))


def _match_spellings(header: list[str], expected: set[str]) -> list[str]:
    """Rename the columns of `header` that are variant spellings of an absent expected name.

    A variant differs in case or Unicode form, or by the "# " that np.savetxt prepends to a header.
    """

    def normalize_name(name: str) -> str:
        return unicodedata.normalize("NFKD", name).casefold().removeprefix("# ")

    absent = {normalize_name(name): name for name in sorted(expected - set(header))}
    if not absent:
        return header
    return [name if name in expected else absent.get(normalize_name(name), name) for name in header]


def _match_by_position(source: object, schema: Schema, column_count: int) -> list[str]:
    """Return the subset of the training table's columns that has `column_count` elements."""
    columns = schema.column_names
    inputs = set(schema.input_columns)
    targets = {name for key, name in schema.role_columns.items() if get_role(key) == "target"}
    role_names, offset_name = schema.role_columns.values(), schema.role_columns.get("offset")
    candidates = [
        columns,
        [name for name in columns if name not in targets],
        [name for name in columns if name not in role_names or name == offset_name],
        [name for name in columns if name not in role_names],
        [name for name in columns if name in inputs] or schema.input_columns,
    ]
    for names in candidates:
        if len(names) == column_count:
            return names
    valid_counts = dict.fromkeys(str(len(names)) for names in candidates if names)
    raise InputError(
        f"{source} has {column_count} columns, but columns are matched by position and the model "
        f"expects {' or '.join(valid_counts)}"
    )
