// Prediction with trained trees. A thread sums the trees of one output for one row. Compiled with
// SHARED_FEATURES: the capacity for a row's features in shared memory, or 0 to read global memory.
#include "trees/cuda/structs.cuh"

__device__ inline bool goes_right(PredictNode node, float value, const CategorySet* category_sets) {
    if (value != value) return !node.missing_left_or_set;
    if (node.missing_left_or_set < CATEGORY_SET_OFFSET) return value >= node.threshold_or_value;
    const CategorySet& set = category_sets[(int64)node.missing_left_or_set - CATEGORY_SET_OFFSET];
    const uint32 bit = (uint32)value - set.first_code;
    return bit < MAX_BINS && test_bit(set.bitset, bit);
}

extern "C" __global__ void add_predictions(
    const float* __restrict__ features, int64 row_count, int64 feature_count,
    const PredictNode* __restrict__ nodes, const int* __restrict__ roots,
    const CategorySet* __restrict__ category_sets, int64 tree_count, int64 output_count,
    float* margins
) {
    // The lanes of a warp have adjacent rows and traverse the same trees.
    const int64 warp = global_thread_id() / WARP_SIZE;
    const int64 row = warp / output_count * WARP_SIZE + lane_id();
    const int64 output = warp % output_count;
    if (row >= row_count) return;
    const float* values = features + row * feature_count;
    // Each lane has a separate bank, whereas a warp's global load would touch 32 cache lines.
    __shared__ float shared_values[SHARED_FEATURES + 1][PREDICT_BLOCK_SIZE];
    if (SHARED_FEATURES)
        for (int feature = 0; feature < feature_count; feature++)
            shared_values[feature][threadIdx.x] = values[feature];
    float margin = margins[row * output_count + output];
    for (int tree = output; tree < tree_count; tree += output_count) {
        PredictNode node = nodes[roots[tree]];
        while (node.feature >= 0) {
            const float value =
                SHARED_FEATURES ? shared_values[node.feature][threadIdx.x] : values[node.feature];
            node = nodes[node.left + goes_right(node, value, category_sets)];
        }
        margin += node.threshold_or_value;
    }
    margins[row * output_count + output] = margin;
}
