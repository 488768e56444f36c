"""The host's part of `min_child_samples` and of interaction constraints."""

import json

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.data.feature_map import FeatureMap
from hpcembed.trees.options import TreeOptions

_GROUPS_PER_WORD = 64


def check_min_child_samples(
    min_child_samples: int | None, dataset: Dataset, communicator: Communicator
) -> None:
    """Collective. Raise InputError if even a tree without splits would have too few rows."""
    if min_child_samples is None:
        return
    weights = dataset.weights
    local_count = len(dataset.labels) if weights is None else int((weights > 0).sum())
    row_count = communicator.allreduce_count(local_count)
    if row_count < min_child_samples:
        raise InputError(
            f"min_child_samples={min_child_samples} exceeds the {row_count:,} training rows"
            + ("" if weights is None else " with a positive weight")
        )


def encode_column_groups(
    options: TreeOptions, schema: Schema, feature_map: FeatureMap
) -> np.ndarray | None:
    """Return `Workspace.column_groups` for the validated `options`.

    A column that is derived from a pair belongs to the groups that list both, so perhaps to none.
    """
    if options.interaction_constraints is None:
        return None
    groups = json.loads(str(options.interaction_constraints))
    sources = feature_map.source_features
    embedded_ranges = _get_embedded_ranges(schema)
    column_groups = np.zeros((len(sources), 1 + -(-len(groups) // _GROUPS_PER_WORD)), np.int64)
    for group_index, group in enumerate(groups):
        members: list[int] = []
        for name in group:
            members += embedded_ranges.get(name) or [
                schema.get_feature_index(name, "interaction_constraints")
            ]
        word, bit = divmod(group_index, _GROUPS_PER_WORD)
        column_groups[np.isin(sources, members).all(axis=1), 1 + word] |= np.int64(1) << bit

    first_features = sources[:, 0].astype(np.int64)  # of each column's input column
    for feature_range in embedded_ranges.values():
        first_features[np.isin(first_features, feature_range)] = feature_range.start
    is_unlisted = ~column_groups.any(axis=1) & (sources[:, 0] == sources[:, 1])
    column_groups[is_unlisted, 0] = 1 + first_features[is_unlisted]
    return column_groups


def _get_embedded_ranges(schema: Schema) -> dict[str, range]:
    """Return the features of each embedded column, by the column's name."""
    if not schema.embeddings:  # a sparse table may have too many features to list
        return {}
    starts = schema.get_features_by_input_column()
    return {
        name: range(starts[name], starts[name] + lookup.dim)
        for name, lookup in schema.embeddings.items()
    }
