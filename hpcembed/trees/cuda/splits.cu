// Split finding in histograms. Compiled with HAS_CATEGORIES and HAS_CONSTRAINTS, which are 0 or 1.
#include "trees/cuda/constraints.cuh"

constexpr int BINS_PER_LANE = MAX_BINS / WARP_SIZE;
constexpr int SCAN_BLOCK_SIZE = SCAN_WARPS_PER_BLOCK * WARP_SIZE;
constexpr int SCAN_BLOCKS_PER_MULTIPROCESSOR = 7;

// One element of padding after each lane's bins prevents shared memory bank conflicts.
__device__ inline int get_padded_index(int bin) { return bin + bin / BINS_PER_LANE; }

// Return a mask of this lane's splits that leave a child with fewer than `min_count` rows. Bit
// 2 * step + missing_left is for the lane's bin `step`. The arguments are count histograms, and the
// node's is `built`, or `parent` minus `built` unless `parent` is null.
__device__ inline uint32 find_undersized_splits(
    const GradientSums* built, GradientSums* parent, bool stores_difference, int bin_count,
    bool is_categorical, double min_count
) {
    const int first_bin = lane_id() * BINS_PER_LANE;
    int64 counts[BINS_PER_LANE] = {};
    UNROLLED_FOR(step, BINS_PER_LANE) if (first_bin + step < bin_count) {
        const int64 built_count = built[first_bin + step].hessian;
        counts[step] = parent ? parent[first_bin + step].hessian - built_count : built_count;
    }
    int64 lane_total = 0;
    UNROLLED_FOR(step, BINS_PER_LANE) {
        if (parent && stores_difference && first_bin + step < bin_count)
            parent[first_bin + step].hessian = counts[step];
        lane_total += counts[step];
    }
    const int64 inclusive_sum = warp_inclusive_scan(lane_total);
    const int64 total = broadcast_last_lane(inclusive_sum);
    const int64 missing = __shfl_sync(FULL_WARP_MASK, counts[0], 0);
    int64 prefix = inclusive_sum - lane_total - missing;
    uint32 mask = 0;
    UNROLLED_FOR(step, BINS_PER_LANE) {
        prefix += counts[step];
        const int64 count = is_categorical ? counts[step] : prefix;
        mask |= (uint32)has_too_few_rows(count, total, min_count) << 2 * step;
        mask |= (uint32)has_too_few_rows(count + missing, total, min_count) << (2 * step + 1);
    }
    return mask;
}

// Write the warp's best split of one bin against the rest. The missing bin stays left. The last bin
// wins a tie, so unseen categories go with the more frequent of two.
__device__ inline void scan_categories(
    const SplitEvaluator& evaluator, const GradientSums* lane_sums, GradientSums total,
    uint32 undersized_splits, int bin_count, int column, int node, Split& split
) {
    BestSplit best(MAX_BINS - 1 - lane_id() * BINS_PER_LANE);
#pragma unroll 1
    for (int step = BINS_PER_LANE - 1; step >= 0; step--) {
        const int bin = lane_id() * BINS_PER_LANE + step;
        const GradientSums sums = lane_sums[step];
        if (sums.hessian == 0 || (undersized_splits >> 2 * step & 1)) continue;
        best.try_split(evaluator, bin == 0 ? sums : total - sums, MAX_BINS - 1 - bin, 1);
    }
    if (best.reduce_over_warp())
        split.candidate = {
            best.left_sums.gradient, best.left_sums.hessian, best.gain, column, 0.0f, 1, node,
        };
    const int best_bin = MAX_BINS - 1 - best.get_position();
    UNROLLED_FOR(word, BITSET_WORDS) {
        const int bin = word * WARP_SIZE + lane_id();
        const bool goes_right = best_bin == 0 ? 0 < bin && bin < bin_count : bin == best_bin;
        split.right_bitset[word] = __ballot_sync(FULL_WARP_MASK, goes_right);
    }
}

// A warp scans one column of one node. It loads the bins with coalesced accesses, and each lane
// evaluates BINS_PER_LANE adjacent thresholds. Siblings are in adjacent warps, so they share loads.
extern "C" __global__ void __launch_bounds__(SCAN_BLOCK_SIZE, SCAN_BLOCKS_PER_MULTIPROCESSOR)
find_candidates(
    const NodeRange* frontier, const SiblingPair* sibling_pairs, const Node* __restrict__ nodes,
    const TrainParams* __restrict__ params, const signed char* __restrict__ column_types,
    const uint8* __restrict__ column_mask, GradientSums* histograms, int64 bins_per_slot,
    const int* bin_offsets, int64 column_count, int64 column_offset, const int* elected_columns,
    double row_fraction, int64 stores_difference, GradientSums* row_counts,
    const int64* column_groups, int64 group_word_count, Split* candidates
) {
    __shared__ GradientSums shared_sums[SCAN_WARPS_PER_BLOCK][MAX_BINS + WARP_SIZE];
    const uint32 warp = blockIdx.x * SCAN_WARPS_PER_BLOCK + threadIdx.x / WARP_SIZE;
    const int local_column = warp / 2 % (uint32)column_count;
    const int node_offset = warp / 2 / (uint32)column_count * 2 + warp % 2;
    const int node = frontier->start + node_offset;
    if (node >= frontier->stop) return;
    const int64 task = node_offset * column_count + local_column;
    const int column = elected_columns ? elected_columns[task] : column_offset + local_column;
    const int start = bin_offsets[elected_columns ? task : local_column];
    const int bin_count =
        column < 0 ? 0 : bin_offsets[(elected_columns ? task : local_column) + 1] - start;
    const bool is_scanned = column >= 0 && column_mask[column] && (!HAS_CONSTRAINTS ||
        is_column_allowed(column_groups, group_word_count, sibling_pairs, nodes, node, column));
    const int column_type = is_scanned ? column_types[column] : 0;
    const SiblingPair pair = sibling_pairs[get_pair_index(node)];
    const bool needs_subtraction = !elected_columns && node != pair.smaller_child;
    const GradientSums* built_histogram =
        histograms + (elected_columns ? 0 : get_pair_index(node) * bins_per_slot) + start;
    GradientSums* parent_histogram = histograms + pair.parent_slot * bins_per_slot + start;
    uint32 undersized_splits = 0;
    if (HAS_CONSTRAINTS && row_counts)
        undersized_splits = find_undersized_splits(
            row_counts + (built_histogram - histograms),
            needs_subtraction ? row_counts + (parent_histogram - histograms) : nullptr,
            stores_difference, bin_count, column_type == CATEGORICAL,
            params->min_child_samples * row_fraction
        );

    // Each loop has either loads or their uses, so that the loads are in flight together.
    GradientSums bin_sums[BINS_PER_LANE] = {};
    int positions[BINS_PER_LANE];
    UNROLLED_FOR(step, BINS_PER_LANE) positions[step] = step * WARP_SIZE + lane_id();
    UNROLLED_FOR(step, BINS_PER_LANE) {
        if (positions[step] < bin_count) bin_sums[step] = built_histogram[positions[step]];
    }
    if (needs_subtraction) {
        GradientSums parent_sums[BINS_PER_LANE] = {};
        UNROLLED_FOR(step, BINS_PER_LANE) {
            if (positions[step] < bin_count) parent_sums[step] = parent_histogram[positions[step]];
        }
        UNROLLED_FOR(step, BINS_PER_LANE) bin_sums[step] = parent_sums[step] - bin_sums[step];
        UNROLLED_FOR(step, BINS_PER_LANE) {
            if (stores_difference && positions[step] < bin_count)
                parent_histogram[positions[step]] = bin_sums[step];
        }
    }
    if (!is_scanned) {
        candidates[task].candidate.gain = 0;
        return;
    }

    GradientSums* warp_sums = shared_sums[threadIdx.x / WARP_SIZE];
    UNROLLED_FOR(step, BINS_PER_LANE) warp_sums[get_padded_index(positions[step])] = bin_sums[step];
    __syncwarp();

    const GradientSums missing = warp_sums[0];
    const GradientSums* lane_sums = warp_sums + get_padded_index(lane_id() * BINS_PER_LANE);
    GradientSums lane_total = {0, 0};
    for (int step = 0; step < BINS_PER_LANE; step++) lane_total = lane_total + lane_sums[step];
    const GradientSums inclusive_sum = warp_inclusive_scan(lane_total);
    const GradientSums total = broadcast_last_lane(inclusive_sum);
    const SplitEvaluator evaluator(*params, nodes[node], total, column_type, row_fraction);
    if (HAS_CATEGORIES && column_type == CATEGORICAL) {
        scan_categories(
            evaluator, lane_sums, total, undersized_splits, bin_count, column, node,
            candidates[task]
        );
        return;
    }
    const bool has_missing = missing.hessian > 0;
    BestSplit best(lane_id() * BINS_PER_LANE);
    GradientSums prefix = inclusive_sum - lane_total - missing;
#pragma unroll 1
    for (int step = 0; step < BINS_PER_LANE; step++) {
        const int position = lane_id() * BINS_PER_LANE + step;
        prefix = prefix + lane_sums[step];
        // An empty bin repeats the previous split, which wins the tie.
        if (position >= bin_count - 1 || (position > 0 && lane_sums[step].hessian == 0)) continue;
        if (!(undersized_splits >> 2 * step & 1)) best.try_split(evaluator, prefix, position, 0);
        if (has_missing && !(undersized_splits >> 2 * step & 2))
            best.try_split(evaluator, prefix + missing, position, 1);
    }
    if (best.reduce_over_warp())
        candidates[task].candidate = {
            best.left_sums.gradient, best.left_sums.hessian, best.gain, column,
            (float)best.get_position(), best.get_missing_left(), node,
        };
}

// A warp selects the best of one node's candidates.
extern "C" __global__ void select_best_splits(
    const NodeRange* frontier, const Split* __restrict__ candidates, int64 column_count,
    Split* best_splits
) {
    const int64 node_offset = global_thread_id() / WARP_SIZE;
    if (node_offset >= frontier->stop - frontier->start) return;
    const Split* node_candidates = candidates + node_offset * column_count;
    double best_gain = 0;
    int best_index = 0;
#pragma unroll 8
    for (int index = lane_id(); index < column_count; index += WARP_SIZE)
        if (node_candidates[index].candidate.gain > best_gain) {
            best_gain = node_candidates[index].candidate.gain;
            best_index = index;
        }
    warp_argmax(best_gain, best_index);
    if (lane_id() == 0 && best_gain > 0) best_splits[node_offset] = node_candidates[best_index];
}
