// The checks of min_child_samples and of interaction constraints, for all CUDA splitters.
#include "trees/cuda/gain.cuh"

// Return whether one group has `column` and the columns of all ancestors of `node`.
__device__ inline bool is_column_allowed(
    const int64* column_groups, int64 word_count, const SiblingPair* sibling_pairs,
    const Node* nodes, int node, int column
) {
    if (!column_groups) return true;
    for (int word = 0; word < word_count; word++) {
        int64 shared_groups = column_groups[column * word_count + word];
        int ancestor = sibling_pairs[get_pair_index(node)].parent;
        while (shared_groups && ancestor >= 0) {
            const int64 groups = column_groups[nodes[ancestor].header.column * word_count + word];
            if (word) shared_groups &= groups;
            else if (shared_groups != groups) shared_groups = 0;
            ancestor = sibling_pairs[get_pair_index(ancestor)].parent;
        }
        if (shared_groups) return true;
    }
    return false;
}

// Return whether either child of a split has fewer than `min_count` rows.
__device__ inline bool has_too_few_rows(int64 left_count, int64 total_count, double min_count) {
    return left_count < min_count || total_count - left_count < min_count;
}
