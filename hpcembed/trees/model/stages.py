"""Prediction round by round and tree by tree."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hpcembed.readers.tables.table import is_sparse
from hpcembed.runtime.devices.base import Array, Device
from hpcembed.trees.data.sparse_columns import SparseColumns
from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.model.ensemble import TreeEnsemble

# With this exponent bit, the bits of a node index are a normal float32, which 0 + x preserves.
_INDEX_EXPONENT_BIT = np.int32(1 << 30)


def iterate_staged_margins(
    model: BoostedModel, features: Any, device: Device, offsets: Array | None
) -> Iterator[Array]:
    """Yield what `predict_margins` returns after each round. The next round may overwrite it."""
    objective = model.objective
    empty_model = replace(model, trees=TreeEnsemble.make_empty())
    features = model.derive_features(features, device)
    margins = empty_model.predict_margins(features, device)
    offsets = None if offsets is None else device.to_device(offsets)
    if is_sparse(features):
        features = SparseColumns.from_csr(features)
    elif features.size <= device.max_transfer_elements:
        features = device.to_device(features)
    for trees in model.trees.iterate_rounds(objective.output_count):
        trees.add_predictions(features, margins, device)
        yield objective.add_offsets(margins, offsets)


def find_leaf_indices(model: BoostedModel, features: Any, device: Device) -> np.ndarray:
    """Return the node index, within its tree, of each row's leaf, as int32 (rows, trees).

    This is a prediction in which each tree has its own output, and the leaf values encode indices.
    """
    trees = model.trees
    tree_starts = trees.starts[:-1].repeat(np.diff(trees.starts))
    node_indices = (np.arange(trees.starts[-1]) - tree_starts).astype(np.int32)
    encoded_indices = (node_indices | _INDEX_EXPONENT_BIT).view(np.float32)
    trees = replace(trees, nodes=trees.nodes | {"value": encoded_indices})
    leaf_indices = np.empty((features.shape[0], len(trees)), np.int32)
    batch_rows = max(1, device.max_transfer_elements // max(1, len(trees)))
    for start in range(0, len(leaf_indices), batch_rows):
        rows = slice(start, start + batch_rows)
        outputs = device.zeros(leaf_indices[rows].shape, np.float32)
        trees.add_predictions(model.derive_features(features[rows], device), outputs, device)
        device.copy_to_host(outputs, leaf_indices[rows].view(np.float32))
    leaf_indices ^= _INDEX_EXPONENT_BIT
    return leaf_indices
