// Exact greedy split finding in sorted columns. Segments are divided into chunks of
// EXACT_CHUNK_LENGTH entries, and a warp processes one chunk. Where a chunk depends on those before
// it, one kernel computes the total of each chunk, and the next reads their prefix sums.
// Compiled with HAS_CONSTRAINTS, which is 0 or 1.
#include "trees/cuda/constraints.cuh"

constexpr int ENTRIES_PER_LANE = 4;  // that are in flight together

// The first parameters of every kernel that runs one warp per chunk.
#define CHUNK_PARAMETERS \
    const Segment *segments, int64 segment_count, const int64 *cumulative_chunks, int64 chunk_count

__device__ inline int64 global_warp_id() { return global_thread_id() / WARP_SIZE; }

// The chunk of this warp, and its segment.
struct SegmentChunk {
    Segment segment;
    int64 index, segment_index = 0;
    int64 start_chunk, stop_chunk;  // the range of the segment's chunks
    int64 first_entry;              // in the arrays of all entries
    int segment_offset;             // the number of the segment's entries before this chunk
    int length;

    __device__ SegmentChunk(
        const Segment* segments, int64 segment_count, const int64* cumulative_chunks
    )
        : index(global_warp_id()) {
        for (int64 step = 1ll << 63 - __clzll(segment_count); step > 0; step /= 2)
            if (segment_index + step <= segment_count &&
                cumulative_chunks[segment_index + step - 1] <= index)
                segment_index += step;
        segment = segments[segment_index];
        start_chunk = segment_index ? cumulative_chunks[segment_index - 1] : 0;
        stop_chunk = cumulative_chunks[segment_index];
        segment_offset = (index - start_chunk) * EXACT_CHUNK_LENGTH;
        first_entry = segment.start + segment_offset;
        length = min(segment.length - segment_offset, (int64)EXACT_CHUNK_LENGTH);
    }
};

// `chunk_sums` holds a zero and the gradient sums, followed by a zero and the Hessian sums.
// With constraints, a zero and the counts of the rows with a positive Hessian come last.
extern "C" __global__ void __launch_bounds__(EXACT_BLOCK_SIZE) sum_chunks(
    CHUNK_PARAMETERS, const int* __restrict__ rows, const int2* __restrict__ gradients,
    const uint8* column_mask, int64* chunk_sums
) {
    if (global_warp_id() >= chunk_count) return;
    const SegmentChunk chunk(segments, segment_count, cumulative_chunks);
    if (!column_mask[chunk.segment.column]) return;
    GradientSums sums = {0, 0};
    int row_count = 0;
#pragma unroll 8
    for (int offset = lane_id(); offset < chunk.length; offset += WARP_SIZE) {
        const int2 pair = gradients[__ldcs(rows + chunk.first_entry + offset)];
        sums = sums + GradientSums{pair.x, pair.y};
        row_count += pair.y > 0;
    }
    sums = warp_reduce_sum(sums);
    if (HAS_CONSTRAINTS) row_count = warp_reduce_sum(row_count);
    if (lane_id() == 0) {
        chunk_sums[chunk.index + 1] = sums.gradient;
        chunk_sums[chunk_count + chunk.index + 2] = sums.hessian;
        if (HAS_CONSTRAINTS) chunk_sums[2 * chunk_count + chunk.index + 3] = row_count;
    }
}

// Return a threshold with low < threshold <= high, even for adjacent or infinite floats.
__device__ inline float compute_threshold(float low, float high) {
    const float midpoint = 0.5f * low + 0.5f * high;
    return midpoint > low ? midpoint : high;
}

// Tries a split before each distinct value, and writes one candidate per chunk. `max_gains` gets
// the highest gain of each node. `prefix_sums` is the inclusive scan of `chunk_sums`.
extern "C" __global__ void __launch_bounds__(EXACT_BLOCK_SIZE) scan_chunks(
    CHUNK_PARAMETERS, const float* __restrict__ values, const int* __restrict__ rows,
    const int2* __restrict__ gradients, const uint8* column_mask, const int64* prefix_sums,
    const Node* nodes, const TrainParams* params, const signed char* column_types,
    const int64* column_groups, int64 group_word_count, const SiblingPair* sibling_pairs,
    const int64* node_row_counts, int64 first_node, SplitCandidate* candidates, uint64* max_gains
) {
    if (global_warp_id() >= chunk_count) return;
    const SegmentChunk chunk(segments, segment_count, cumulative_chunks);
    const Segment& segment = chunk.segment;
    const bool is_scanned = column_mask[segment.column] && (!HAS_CONSTRAINTS || is_column_allowed(
        column_groups, group_word_count, sibling_pairs, nodes, segment.node, segment.column
    ));
    if (!is_scanned) {
        candidates[chunk.index].gain = 0;
        return;
    }
    const auto get_prefix = [&](int64 index) {
        return GradientSums{prefix_sums[index], prefix_sums[chunk_count + 1 + index]};
    };
    const GradientSums total = nodes[segment.node].sums;
    const GradientSums segment_prefix = get_prefix(chunk.start_chunk);
    const GradientSums missing = total - (get_prefix(chunk.stop_chunk) - segment_prefix);
    const bool has_missing = missing.hessian > 0;
    const SplitEvaluator evaluator(
        *params, nodes[segment.node], total, column_types[segment.column]
    );
    values += chunk.first_entry;
    rows += chunk.first_entry;

    const bool counts_rows = HAS_CONSTRAINTS && node_row_counts;
    int total_count = 0, missing_count = 0, warp_prefix_count = 0;
    if (counts_rows) {
        const int64* prefix_counts = prefix_sums + 2 * (chunk_count + 1);
        const int64 segment_prefix_count = prefix_counts[chunk.start_chunk];
        total_count = node_row_counts[segment.node];
        missing_count = total_count - (prefix_counts[chunk.stop_chunk] - segment_prefix_count);
        warp_prefix_count = prefix_counts[chunk.index] - segment_prefix_count;
    }

    BestSplit best(lane_id() * ENTRIES_PER_LANE);
    GradientSums warp_prefix = get_prefix(chunk.index) - segment_prefix;
    for (int base = 0; base < chunk.length; base += ENTRIES_PER_LANE * WARP_SIZE) {
        const int lane_offset = base + lane_id() * ENTRIES_PER_LANE;
        int2 pairs[ENTRIES_PER_LANE];
        bool is_distinct[ENTRIES_PER_LANE];
        UNROLLED_FOR(k, ENTRIES_PER_LANE) {
            const int offset = lane_offset + k;
            pairs[k] = offset < chunk.length ? gradients[rows[offset]] : make_int2(0, 0);
            is_distinct[k] = offset < chunk.length &&
                (chunk.segment_offset + offset == 0 || values[offset - 1] < values[offset]);
        }
        GradientSums lane_total = {0, 0};
        UNROLLED_FOR(k, ENTRIES_PER_LANE) {
            lane_total = lane_total + GradientSums{pairs[k].x, pairs[k].y};
        }
        const GradientSums inclusive_sum = warp_prefix + warp_inclusive_scan(lane_total);
        GradientSums prefix = inclusive_sum - lane_total;
        warp_prefix = broadcast_last_lane(inclusive_sum);
        int prefix_count = 0;
        if (counts_rows) {
            int lane_count = 0;
            UNROLLED_FOR(k, ENTRIES_PER_LANE) lane_count += pairs[k].y > 0;
            const int inclusive_count = warp_prefix_count + warp_inclusive_scan(lane_count);
            prefix_count = inclusive_count - lane_count;
            warp_prefix_count = broadcast_last_lane(inclusive_count);
        }
        UNROLLED_FOR(k, ENTRIES_PER_LANE) {
            if (is_distinct[k])
#pragma unroll 1
                for (int missing_left = !has_missing; missing_left <= 1; missing_left++) {
                    const int left_count = prefix_count + missing_left * missing_count;
                    if (counts_rows &&
                        has_too_few_rows(left_count, total_count, params->min_child_samples))
                        continue;
                    const GradientSums left_sums = missing_left ? prefix + missing : prefix;
                    best.try_split(evaluator, left_sums, lane_offset + k, missing_left);
                }
            prefix = prefix + GradientSums{pairs[k].x, pairs[k].y};
            prefix_count += pairs[k].y > 0;
        }
    }
    if (!best.reduce_over_warp()) return;
    const int offset = best.get_position();
    const float threshold = chunk.segment_offset + offset == 0
        ? -FLOAT_INFINITY
        : compute_threshold(values[offset - 1], values[offset]);
    candidates[chunk.index] = {
        best.left_sums.gradient, best.left_sums.hessian, best.gain, (int)segment.column, threshold,
        best.get_missing_left(), (int)segment.node,
    };
    // Positive doubles have the same order as their bit patterns.
    if (best.gain > 0)
        atomicMax(max_gains + segment.node - first_node, __double_as_longlong(best.gain));
}

// Finds the first chunk with each node's highest gain. `best_chunks` gets `chunk_count` minus its
// index, so that atomicMax on a zeroed array selects it.
extern "C" __global__ void find_best_chunks(
    const SplitCandidate* candidates, int64 chunk_count, int64 first_node, const double* max_gains,
    uint64* best_chunks
) {
    const int64 index = global_thread_id();
    if (index >= chunk_count || candidates[index].gain == 0) return;
    const int node_offset = candidates[index].node - first_node;
    if (candidates[index].gain == max_gains[node_offset])
        atomicMax(best_chunks + node_offset, chunk_count - index);
}

extern "C" __global__ void write_best_splits(
    const SplitCandidate* candidates, int64 chunk_count, int64 node_count, const double* max_gains,
    const int64* best_chunks, Split* best_splits
) {
    const int64 index = global_thread_id();
    if (index < node_count && max_gains[index] > best_splits[index].candidate.gain)
        best_splits[index].candidate = candidates[chunk_count - best_chunks[index]];
}

extern "C" __global__ void __launch_bounds__(EXACT_BLOCK_SIZE) mark_non_default_rows(
    CHUNK_PARAMETERS, const float* values, const int* rows, const Node* nodes,
    uint32* non_default_bits
) {
    if (global_warp_id() >= chunk_count) return;
    const SegmentChunk chunk(segments, segment_count, cumulative_chunks);
    const NodeHeader header = nodes[chunk.segment.node].header;
    if (!header.left || header.column != chunk.segment.column) return;
    const float threshold = nodes[chunk.segment.node].threshold;
#pragma unroll 8
    for (int offset = lane_id(); offset < chunk.length; offset += WARP_SIZE) {
        const int row = rows[chunk.first_entry + offset];
        if ((values[chunk.first_entry + offset] >= threshold) == header.missing_left)
            atomicOr(non_default_bits + row / 32, 1u << row % 32);
    }
}

// `chunk_counts` starts with a zero.
extern "C" __global__ void __launch_bounds__(EXACT_BLOCK_SIZE) count_non_default_rows(
    CHUNK_PARAMETERS, const int* __restrict__ rows, const Node* nodes,
    const uint32* __restrict__ non_default_bits, int64* chunk_counts
) {
    if (global_warp_id() >= chunk_count) return;
    const SegmentChunk chunk(segments, segment_count, cumulative_chunks);
    if (!nodes[chunk.segment.node].header.left) return;
    int count = 0;
#pragma unroll 8
    for (int offset = lane_id(); offset < chunk.length; offset += WARP_SIZE)
        count += test_bit(non_default_bits, __ldcs(rows + chunk.first_entry + offset));
    count = warp_reduce_sum(count);
    if (lane_id() == 0) chunk_counts[chunk.index + 1] = count;
}

// Stably partitions each segment into its default-direction entries and its other entries.
// `prefix_counts` is the inclusive scan of `chunk_counts`.
extern "C" __global__ void __launch_bounds__(EXACT_BLOCK_SIZE) partition_segments(
    CHUNK_PARAMETERS, const float* __restrict__ values, const int* __restrict__ rows,
    const Node* nodes, const uint32* __restrict__ non_default_bits, const int64* prefix_counts,
    float* output_values, int* output_rows, Segment* output_segments
) {
    if (global_warp_id() >= chunk_count) return;
    const SegmentChunk chunk(segments, segment_count, cumulative_chunks);
    const Segment& segment = chunk.segment;
    const NodeHeader header = nodes[segment.node].header;
    if (!header.left) return;
    const int64 segment_prefix = prefix_counts[chunk.start_chunk];
    const int non_default_count = prefix_counts[chunk.stop_chunk] - segment_prefix;
    const int default_count = segment.length - non_default_count;
    if (chunk.segment_offset == 0 && lane_id() == 0) {
        Segment* children = output_segments + 2 * chunk.segment_index;
        children[0] = {
            segment.start, default_count, segment.column, header.left + !header.missing_left,
        };
        children[1] = {
            segment.start + default_count, non_default_count, segment.column,
            header.left + header.missing_left,
        };
    }
    // Both prefixes count the non-default entries of the segment that come before an entry.
    int warp_prefix = prefix_counts[chunk.index] - segment_prefix;
    for (int base = 0; base < chunk.length; base += ENTRIES_PER_LANE * WARP_SIZE) {
        int entry_rows[ENTRIES_PER_LANE], is_non_default[ENTRIES_PER_LANE];
        float entry_values[ENTRIES_PER_LANE];
        UNROLLED_FOR(k, ENTRIES_PER_LANE) {
            const int64 entry =
                chunk.first_entry + min(base + k * WARP_SIZE + lane_id(), chunk.length - 1);
            entry_rows[k] = __ldcs(rows + entry);
            entry_values[k] = __ldcs(values + entry);
        }
        UNROLLED_FOR(k, ENTRIES_PER_LANE) {
            is_non_default[k] = test_bit(non_default_bits, entry_rows[k]);
        }
        UNROLLED_FOR(k, ENTRIES_PER_LANE) {
            const int offset = base + k * WARP_SIZE + lane_id();
            const uint32 ballot = __ballot_sync(FULL_WARP_MASK, is_non_default[k]);
            const int prefix = warp_prefix + __popc(ballot & (1u << lane_id()) - 1);
            const int64 position = is_non_default[k] ? segment.start + default_count + prefix
                                                     : chunk.first_entry + offset - prefix;
            if (offset < chunk.length) {
                output_values[position] = entry_values[k];
                output_rows[position] = entry_rows[k];
            }
            warp_prefix += __popc(ballot);
        }
    }
}
