"""Trained trees in their stored layout, and prediction with them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcembed.readers.tables.table import is_sparse, to_dense
from hpcembed.runtime.devices.base import Array, Device, is_gpu_array
from hpcembed.trees.data.sparse_columns import SparseColumns
from hpcembed.trees.kernels import load_predict_kernels
from hpcembed.trees.structs import (
    CATEGORY_SET,
    CATEGORY_SET_OFFSET,
    MAX_BINS,
    NODE,
    PREDICT_NODE,
    PackedEnsemble,
)

if TYPE_CHECKING:
    from hpcembed.trees.data.feature_map import FeatureMap

# The keys are the names of the HDF5 datasets under /nodes.
_NODE_DTYPES = {
    "feature": np.int32,
    "left": np.int32,
    "categories": np.int32,
    "threshold": np.float32,
    "value": np.float32,
    "gain": np.float32,
    "cover": np.float32,
    "missing_left": np.uint8,
}
_MIN_FLOAT32_GAIN_SCALE = 1e-30  # `MIN_GAIN` times this is still a normal float32


@dataclass(eq=False, repr=False)
class TreeEnsemble:
    """A sequence of trees, in which tree t adds to output t modulo the output count.

    docs/files.md describes the attributes as `/nodes`, `/tree_starts` and `/category_codes`.
    """

    nodes: dict[str, np.ndarray]
    starts: np.ndarray
    category_codes: np.ndarray

    @classmethod
    def make_empty(cls) -> "TreeEnsemble":
        nodes = {name: np.empty(0, dtype) for name, dtype in _NODE_DTYPES.items()}
        return cls(nodes, np.zeros(1, np.int64), np.empty(0, np.int32))

    @classmethod
    def from_node_records(
        cls,
        trees: list[np.ndarray],
        feature_map: "FeatureMap",
        cuts: np.ndarray,
        gain_scales: np.ndarray | tuple[float] = (1.0,),
    ) -> "TreeEnsemble":
        """Convert one NODE array per tree, mapping columns to features and bins to thresholds.

        The gains are multiplied by `gain_scales`, which has one value per output. They are float64
        if float32 might not hold them.
        """
        tree_bytes = [tree.view(np.uint8) for tree in trees]
        records = np.concatenate([np.empty(0, np.uint8), *tree_bytes]).view(NODE)
        columns = records["column"]
        is_split = records["left"] > 0
        is_categorical = is_split & (records["is_categorical"] > 0)
        is_numerical = is_split & ~is_categorical
        is_binned = is_numerical & (columns < feature_map.binned_count)
        thresholds = np.where(is_numerical, records["threshold"], 0)
        thresholds[is_binned] = cuts[columns[is_binned], records["threshold_bin"][is_binned]]
        category_nodes, category_codes = _unpack_bitsets(records, is_categorical)

        # Validation converts every round, so this avoids NumPy's functions that wrap methods.
        starts = np.array([0, *accumulate(map(len, trees))])
        tree_scales = np.array(gain_scales).take(np.arange(len(trees)), mode="wrap")
        scales = tree_scales.repeat(starts[1:] - starts[:-1])
        nodes = {
            "feature": np.where(is_split, feature_map.feature_indices[columns], -1),
            "left": np.where(is_split, records["left"], -1),
            "categories": np.bincount(category_nodes, minlength=len(records)),
            "threshold": thresholds,
            "value": records["value"],
            "gain": records["gain"] * is_split * scales,
            "cover": records["cover"],
            "missing_left": records["missing_left"] * is_split,
        }
        are_gains_float32 = all(_MIN_FLOAT32_GAIN_SCALE <= scale <= 1 for scale in gain_scales)
        dtypes = _NODE_DTYPES | ({} if are_gains_float32 else {"gain": np.float64})
        return cls(
            nodes={name: nodes[name].astype(dtype) for name, dtype in dtypes.items()},
            starts=starts,
            category_codes=category_codes.astype(np.int32),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __add__(self, other: "TreeEnsemble") -> "TreeEnsemble":
        return TreeEnsemble(
            {name: np.concatenate([self.nodes[name], other.nodes[name]]) for name in self.nodes},
            np.concatenate([self.starts, self.starts[-1] + other.starts[1:]]),
            np.concatenate([self.category_codes, other.category_codes]),
        )

    def slice_trees(self, start: int, stop: int) -> "TreeEnsemble":
        """Return the trees from index `start` up to but excluding `stop`."""
        node_start, node_stop = self.starts[[start, stop]]
        codes = slice(*self._code_starts[[start, stop]])
        return TreeEnsemble(
            {name: values[node_start:node_stop] for name, values in self.nodes.items()},
            self.starts[start : stop + 1] - node_start,
            self.category_codes[codes],
        )

    def iterate_rounds(self, output_count: int) -> Iterator["TreeEnsemble"]:
        """Yield the trees of each boosting round."""
        for start in range(0, len(self), output_count):
            yield self.slice_trees(start, start + output_count)

    def find_zero_sensitive_features(self) -> np.ndarray:
        """Return the feature of each split that sends 0 and a missing value to different sides."""
        nodes = self.nodes
        is_sensitive = (nodes["threshold"] > 0) != (nodes["missing_left"] > 0)
        return nodes["feature"][is_sensitive & (nodes["left"] >= 0)]

    def add_predictions(self, features: Any, margins: Array, device: Device) -> None:
        """Add the trees' leaf values to `margins`, a device array of shape (rows, outputs)."""
        if not len(self):
            return
        nodes = self._predict_nodes
        if is_sparse(features):
            features = SparseColumns.from_csr(features)
        if isinstance(features, SparseColumns):  # densify only the features that the trees split on
            nodes = nodes.copy()
            is_split = nodes["feature"] >= 0
            used_features = np.union1d(nodes["feature"][is_split], [0])
            nodes["feature"][is_split] = used_features.searchsorted(nodes["feature"][is_split])
            features = features.select_features(used_features).tocsr()
        ensemble = PackedEnsemble(
            nodes=device.records_to_device(nodes),
            roots=device.to_device(self.starts[:-1].astype(np.int32)),
            category_sets=device.records_to_device(self._category_sets),
        )
        kernels = load_predict_kernels(device)
        row_count, feature_count = features.shape
        max_batch_rows = device.max_transfer_elements // feature_count
        batch_rows = max(1, row_count if is_gpu_array(features) else max_batch_rows)
        for start in range(0, row_count, batch_rows):
            rows = slice(start, start + batch_rows)
            batch = features[rows]
            batch = device.to_device(to_dense(batch) if is_sparse(batch) else batch)
            kernels.add_predictions(batch, ensemble, margins[rows])

    @cached_property
    def _code_starts(self) -> np.ndarray:
        """The index in `category_codes` at which each tree starts, and then their count."""
        return np.append(0, self.nodes["categories"].cumsum())[self.starts]

    @cached_property
    def _predict_nodes(self) -> np.ndarray:
        """The nodes as PREDICT_NODE records."""
        nodes, starts = self.nodes, self.starts
        is_split = nodes["left"] >= 0
        records = np.zeros(starts[-1], PREDICT_NODE)
        records["feature"] = nodes["feature"]
        records["left"] = nodes["left"] + starts[:-1].repeat(starts[1:] - starts[:-1])
        records["threshold_or_value"] = np.where(is_split, nodes["threshold"], nodes["value"])
        records["missing_left_or_set"] = nodes["missing_left"]
        if len(self.category_codes):
            (set_nodes,) = nodes["categories"].nonzero()
            set_indices = np.arange(len(set_nodes))
            records["missing_left_or_set"][set_nodes] = CATEGORY_SET_OFFSET + set_indices
        return records

    @cached_property
    def _category_sets(self) -> np.ndarray:
        """One CATEGORY_SET record for each categorical split."""
        if not len(self.category_codes):
            return np.empty(0, CATEGORY_SET)
        code_counts = self.nodes["categories"][self.nodes["categories"] > 0]
        first_codes = self.category_codes[code_counts.cumsum() - code_counts]
        goes_right = np.zeros((len(code_counts), MAX_BINS), bool)
        code_offsets = np.arange(len(code_counts)) * MAX_BINS - first_codes  # flat index of code 0
        goes_right.ravel()[self.category_codes + code_offsets.repeat(code_counts)] = True
        records = np.empty(len(code_counts), CATEGORY_SET)
        records["first_code"] = first_codes
        records["bitset"] = np.packbits(goes_right, axis=1, bitorder="little").view(np.uint32)
        return records


def _unpack_bitsets(records: np.ndarray, is_categorical: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the node index and the code of each category that goes right in NODE `records`."""
    (split_nodes,) = is_categorical.nonzero()
    if not len(split_nodes):
        return split_nodes, split_nodes
    bitsets = records["right_bitset"][split_nodes]
    goes_right = np.unpackbits(bitsets.view(np.uint8), bitorder="little").view(bool)
    bitset_indices, right_bins = np.divmod(goes_right.nonzero()[0], MAX_BINS)
    return split_nodes[bitset_indices], right_bins - 1
