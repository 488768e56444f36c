"""Column subsampling by tree and by level."""

import numpy as np

from hpcembed.runtime.devices.base import Array, Device
from hpcembed.trees.data.feature_map import FeatureMap
from hpcembed.trees.data.sparse_columns import is_array_per_feature_small
from hpcembed.trees.options import TreeOptions

_MAX_LEVEL_MASKS = 32  # deeper levels reuse the masks cyclically
_MAX_FEATURES_PER_COLUMN = 16


class ColumnSampler:
    """Samples the features that each tree of a round, and each of its levels, may split on."""

    def __init__(
        self, feature_map: FeatureMap, output_count: int, options: TreeOptions, device: Device
    ) -> None:
        self._device = device
        self._seed = options.seed
        self._feature_indices = feature_map.feature_indices
        self._feature_count = feature_map.feature_count
        if feature_map.has_categorical_features or not is_array_per_feature_small(
            self._feature_count, _MAX_FEATURES_PER_COLUMN * len(feature_map)
        ):
            # Derived features are sampled too, and features without a column are not.
            self._feature_indices = feature_map.feature_indices.argsort().argsort()
            self._feature_count = len(feature_map)
        self._count_per_tree = max(1, int(self._feature_count * options.column_sample_by_tree))
        self._count_per_level = max(
            1, int(self._count_per_tree * options.effective.column_sample_by_level)
        )
        mask_count = 1
        if self._count_per_level < self._count_per_tree:
            mask_count = min(options.effective_max_depth, _MAX_LEVEL_MASKS)
        self._masks = device.arrays.ones((output_count, mask_count, len(feature_map)), np.uint8)
        self._mask_views = [list(tree_masks) for tree_masks in self._masks]

    def get_column_mask(self, output_index: int, depth: int) -> Array:
        """Return a device array with 1 for each sampled column. Sampling updates it in place."""
        tree_masks = self._mask_views[output_index]
        return tree_masks[depth % len(tree_masks)]

    def sample_features(self, round_index: int) -> None:
        """Draw the masks of a round, which are the same on all ranks."""
        if self._count_per_level == self._feature_count:
            return
        rng = np.random.default_rng([self._seed, round_index])
        feature_masks = np.zeros((*self._masks.shape[:2], self._feature_count), np.uint8)
        for tree_masks in feature_masks:
            tree_features = rng.choice(self._feature_count, self._count_per_tree, replace=False)
            for level_mask in tree_masks:
                level_mask[rng.choice(tree_features, self._count_per_level, replace=False)] = 1
        self._masks[...] = self._device.to_device(feature_masks[..., self._feature_indices])
