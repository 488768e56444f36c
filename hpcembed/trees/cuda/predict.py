"""CUDA implementation of `PredictKernels`."""

from hpcembed.runtime.alignment import round_up
from hpcembed.runtime.compilation.cuda_kernel import WARP_SIZE, Kernel
from hpcembed.runtime.devices.base import Array
from hpcembed.trees.structs import PREDICT_BLOCK_SIZE, PackedEnsemble

_SOURCE = "trees/cuda/predict.cu"
_MAX_SHARED_FEATURES = 128
_MAX_SHARED_FEATURES_PER_TREE = 4  # copying a row is worthwhile only if enough trees read it
_SHARED_FEATURE_GRANULARITY = 32  # limits the number of compiled variants


def add_predictions(features: Array, ensemble: PackedEnsemble, margins: Array) -> None:
    row_count, feature_count = features.shape
    output_count = margins.shape[1]
    tree_count = len(ensemble.roots)
    trees_per_output = tree_count // output_count
    shared_features = 0
    if feature_count <= min(_MAX_SHARED_FEATURES, trees_per_output * _MAX_SHARED_FEATURES_PER_TREE):
        shared_features = round_up(feature_count, _SHARED_FEATURE_GRANULARITY)
    kernel = Kernel(_SOURCE, "add_predictions", PREDICT_BLOCK_SIZE, SHARED_FEATURES=shared_features)
    kernel.launch_threads(
        round_up(row_count, WARP_SIZE) * output_count,
        features,
        row_count,
        feature_count,
        ensemble.nodes,
        ensemble.roots,
        ensemble.category_sets,
        tree_count,
        output_count,
        margins,
    )
