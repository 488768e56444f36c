// Subsampling of frequent words, with one warp per block of text and one lane per token.
#include "runtime/compilation/common.cuh"

// If `kept_counts` is not null, count the kept tokens of each block. If `output` is not null, copy
// them there, starting at the block's entry in `offsets`. A negative token is a line end.
extern "C" __global__ void subsample_blocks(
    const int* tokens, const int64* block_bounds, int64 block_count, const uint32* keep_thresholds,
    uint64 rng_key, int64* kept_counts, const int64* offsets, int* output
) {
    const int64 block = global_thread_id() / WARP_SIZE;
    if (block >= block_count) return;
    const int64 stop = block_bounds[2 * block + 1];
    int kept_count = 0;
    for (int64 start = block_bounds[2 * block]; start < stop; start += WARP_SIZE) {
        const int64 index = start + lane_id();
        const int token = index < stop ? tokens[index] : 0;
        const bool is_kept = index < stop &&
            (token < 0 || (uint32)(random_bits(rng_key, index) >> 32) <= keep_thresholds[token]);
        const uint32 kept_lanes = __ballot_sync(FULL_WARP_MASK, is_kept);
        if (output && is_kept) {
            const uint32 lower_lanes = (1u << lane_id()) - 1;
            output[offsets[block] + kept_count + __popc(kept_lanes & lower_lanes)] = token;
        }
        kept_count += __popc(kept_lanes);
    }
    if (kept_counts && lane_id() == 0) kept_counts[block] = kept_count;
}
