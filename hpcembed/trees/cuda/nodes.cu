// Updates of the node table: creating the root, applying the leaf limit, and applying splits.
#include "trees/cuda/gain.cuh"

__device__ inline Node make_leaf(
    const TrainParams& params, GradientSums sums, double lower_bound, double upper_bound
) {
    Node node = {};
    node.sums = sums;
    node.lower_bound = lower_bound;
    node.upper_bound = upper_bound;
    const double cover = sums.hessian * params.hessian_unit;
    const double weight = SplitEvaluator(params, node, sums, 0).compute_leaf_weight(sums);
    node.header.value = cover >= params.min_child_weight ? weight * params.learning_rate : 0;
    node.cover = cover;
    return node;
}

// Runs as one thread.
extern "C" __global__ void make_root(
    const TrainParams* params, const GradientSums* root_sums, int64 row_count, NodeRange* frontier,
    Node* nodes, SiblingPair* sibling_pairs, int* smaller_row_counts
) {
    nodes[0] = make_leaf(*params, *root_sums, -params->max_step, params->max_step);
    *frontier = {0, 1};
    sibling_pairs[0] = {0, (int)row_count, 0, -1, -1};
    smaller_row_counts[0] = row_count;
}

// Runs as one block. `split_queue` holds the gains of the first `max_splits` splits in best-first
// order, and this inserts the frontier's splits. Each goes before the first lower gain after its
// parent. It has no children yet, so it does not change the relative order of the others. A split
// that is pushed beyond `max_splits` never returns.
extern "C" __global__ void apply_leaf_limit(
    const NodeRange* frontier, const SiblingPair* sibling_pairs, int64 max_splits, Node* nodes,
    Split* best_splits, float* split_queue, QueueInsertion* insertions
) {
    const int start = frontier->start;
    const int node_count = frontier->stop - start;
    for (int offset = threadIdx.x; offset < node_count; offset += blockDim.x) {
        const float gain = best_splits[offset].candidate.gain;
        int position =
            start ? nodes[sibling_pairs[get_pair_index(start + offset)].parent].split_order + 1 : 0;
        while (start && position < max_splits && split_queue[position] >= gain) position++;
        insertions[offset] = {(int)(gain > 0 ? position : max_splits), __float_as_int(gain)};
    }
    __syncthreads();
    if (start == 0)
        for (int position = threadIdx.x; position < max_splits; position += blockDim.x)
            split_queue[position] = 0;
    __syncthreads();
    for (int node = threadIdx.x; node < start + node_count; node += blockDim.x) {
        // A split above the frontier gets gain bits of -1, so that it follows every insertion at
        // its position.
        const int offset = node - start;
        const QueueInsertion entry =
            offset < 0 ? QueueInsertion{nodes[node].split_order, -1} : insertions[offset];
        int split_order = entry.position;
        if (split_order < max_splits)
            for (int other_offset = 0; other_offset < node_count; other_offset++) {
                const QueueInsertion other = insertions[other_offset];
                const bool has_priority = other.gain_bits > entry.gain_bits ||
                    (other.gain_bits == entry.gain_bits && other_offset < offset);
                split_order += other.position < entry.position ||
                    (other.position == entry.position && has_priority);
            }
        nodes[node].split_order = split_order;
        if (split_order < max_splits)
            split_queue[split_order] =
                offset < 0 ? nodes[node].gain : __int_as_float(entry.gain_bits);
        else if (offset >= 0)
            best_splits[offset].candidate.gain = 0;
    }
}

// Runs as one block, with one thread per node. Children are indexed in the order of their parents.
extern "C" __global__ void apply_splits(
    const TrainParams* params, const signed char* column_types, Split* best_splits,
    NodeRange* frontier, Node* nodes, SiblingPair* sibling_pairs, int* smaller_row_counts
) {
    const NodeRange parents = *frontier;
    int split_count = 0;
    for (int base = parents.start; base < parents.stop; base += blockDim.x) {
        const int parent = base + threadIdx.x;
        const SplitCandidate split = parent < parents.stop
            ? best_splits[parent - parents.start].candidate
            : SplitCandidate{};
        const int left =
            parents.stop + 2 * (block_inclusive_scan<int>(split.gain > 0, split_count) - 1);
        if (split.gain <= 0) continue;
        best_splits[parent - parents.start].candidate.gain = 0;

        Node& node = nodes[parent];
        const int column_type = column_types[split.column];
        const GradientSums left_sums = {split.left_gradient, split.left_hessian};
        const GradientSums right_sums = node.sums - left_sums;
        // A monotone constraint separates the subtrees' leaf weights at the children's midpoint.
        const SplitEvaluator evaluator(*params, node, node.sums, column_type);
        const double left_weight = evaluator.compute_leaf_weight(left_sums);
        const double midpoint = (left_weight + evaluator.compute_leaf_weight(right_sums)) / 2;
        const auto make_child = [&](GradientSums sums, int direction) {
            const double lower_bound = column_type == direction ? midpoint : node.lower_bound;
            const double upper_bound = column_type == -direction ? midpoint : node.upper_bound;
            return make_leaf(*params, sums, lower_bound, upper_bound);
        };
        nodes[left] = make_child(left_sums, -1);
        nodes[left + 1] = make_child(right_sums, 1);
        const uint8 smaller_side = right_sums.hessian < left_sums.hessian;
        const uint8 threshold_bin = fminf(fmaxf(split.threshold, 0), MAX_BINS - 1);
        node.header = {
            split.column, left, threshold_bin, (uint8)split.missing_left, smaller_side,
            column_type == CATEGORICAL, node.header.value,
        };
        node.gain = split.gain;
        node.threshold = split.threshold;
        if (column_type == CATEGORICAL) UNROLLED_FOR(word, BITSET_WORDS) {
            node.right_bitset[word] = best_splits[parent - parents.start].right_bitset[word];
        }

        // The children's pair inherits the row range and the histogram slot of the parent.
        const SiblingPair parent_pair = sibling_pairs[get_pair_index(parent)];
        const int smaller_child = left + smaller_side;
        const int listed_rows = smaller_row_counts[get_pair_index(parent)];
        sibling_pairs[get_pair_index(left)] = parent == parent_pair.smaller_child
            ? SiblingPair{
                  parent_pair.list_start, listed_rows, smaller_child, get_pair_index(parent),
                  parent,
              }
            : SiblingPair{
                  parent_pair.list_start + listed_rows, parent_pair.row_count - listed_rows,
                  smaller_child, parent_pair.parent_slot, parent,
              };
        smaller_row_counts[get_pair_index(left)] = 0;
    }
    __syncthreads();
    if (threadIdx.x == 0) *frontier = {parents.stop, parents.stop + 2 * split_count};
}
