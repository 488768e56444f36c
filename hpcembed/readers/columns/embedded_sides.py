"""Selection of the side of a bipartite graph whose vectors replace an embedded column."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hpcembed.readers.columns.embedded import create_key_lookup, match_keys
from hpcembed.readers.columns.strings import StringColumn
from hpcembed.readers.edges.sides import find_side_by_column, find_side_by_matches, split_sides
from hpcembed.readers.tables.schema import EmbeddingLookup
from hpcembed.readers.values import to_numpy
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError

log = logging.getLogger("hpcembed")


@dataclass(eq=False, repr=False)
class BipartiteLookup(EmbeddingLookup):
    """The vectors of both sides. A model stores the ordinary lookup that `select_side` returns."""

    params: dict[str, Any]  # of the run that trained the vectors

    @cached_property
    def side_lookups(self) -> dict[str, EmbeddingLookup]:
        """The lookup of each side, whose keys are plain IDs."""
        return {
            side_name: create_key_lookup(to_numpy(side.ids), self.vectors[side.rows])
            for side_name, side in split_sides(self.keys).items()
        }

    @cached_property
    def prefixed_lookup(self) -> EmbeddingLookup:
        """The lookup of both sides, whose keys have their prefixes."""
        return create_key_lookup(self.keys, self.vectors)


def select_side(
    column: StringColumn, lookup: EmbeddingLookup, communicator: Communicator
) -> EmbeddingLookup:
    """Collective. Return the part of `lookup` that the column refers to, usually all of it."""
    if not isinstance(lookup, BipartiteLookup):
        return lookup
    strings = pc.utf8_trim_whitespace(column.dictionary)

    def count_matches(candidate: EmbeddingLookup) -> int:
        keys = pa.array(candidate.keys, pa.large_string())
        is_key = to_numpy(match_keys(strings, keys, candidate.lookup_mode).is_valid())
        return column.count_rows(is_key, communicator)

    if count_matches(lookup.prefixed_lookup):
        return lookup.prefixed_lookup
    side_name = find_side_by_column(column.name, lookup.params)
    if side_name is None:
        match_counts = {name: count_matches(side) for name, side in lookup.side_lookups.items()}
        if not any(match_counts.values()):
            return lookup.prefixed_lookup  # encoding reports that no value has a vector
        side_name = find_side_by_matches(match_counts)
        if side_name is None:
            raise InputError(
                f"column {column.name!r} may refer to either side of the bipartite graph: "
                f"{match_counts['source']:,} of its values are sources and "
                f"{match_counts['target']:,} are targets; in embed, name the column "
                f"'{column.name}:source' or '{column.name}:target'"
            )
    if communicator.is_root:
        log.info(f"column {column.name}: the IDs are those of {side_name}s")
    return lookup.side_lookups[side_name]
