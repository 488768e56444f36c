// CBOW and skip-gram training on tensor cores. Each block processes a contiguous chunk of the
// tokens, one tile of CENTERS_PER_TILE center positions at a time.
//
// A tile loads and updates each of its rows once, which takes a quarter of the memory traffic of
// train_windows.cu. To allow that, its centers share SHARED_NEGATIVE_COUNT negative samples, each
// with weight NEGATIVE_COUNT / SHARED_NEGATIVE_COUNT. Scores and updates are then matrix products.
//
// Required defines: IS_CBOW, SHARED_NEGATIVE_COUNT, HALO_SIZE (the context positions on either side
// of the centers), TILE_BYTES (the launch's shared memory), and those of targets.cuh.
#include "embedding/cuda/targets.cuh"
#include "embedding/cuda/mma.cuh"
#include "embedding/cuda/window.cuh"

constexpr int CONTEXTS_PER_TILE = CENTERS_PER_TILE + 2 * HALO_SIZE;
constexpr int INPUTS_PER_TILE = IS_CBOW ? CENTERS_PER_TILE : CONTEXTS_PER_TILE;
constexpr int TARGETS_PER_TILE = CENTERS_PER_TILE + SHARED_NEGATIVE_COUNT;
// A tile has one slot for each context, each center and each negative sample, in that order.
constexpr int SLOTS_PER_TILE = CONTEXTS_PER_TILE + TARGETS_PER_TILE;
constexpr int NEGATIVE_SLOT_START = CONTEXTS_PER_TILE + CENTERS_PER_TILE;
constexpr int SLOTS_PER_WARP = SLOTS_PER_TILE / WARPS_PER_TILE;
constexpr int ROWS_PER_LOAD_BATCH = VALUES_PER_LANE < 64 ? 64 / VALUES_PER_LANE : 1;
// A row's steps within a tile use the same stale values, so their sum can overshoot, especially if
// a word is repeated or a walk oscillates. Without clipping to this norm, training would diverge.
constexpr float MAX_UPDATE_NORM = 0.5f;
// Derivatives are summed in fixed point, because shared-memory atomics are faster on integers.
constexpr float DERIVATIVE_UNIT = 0x1p-20f;

static_assert(CENTERS_PER_TILE == WARP_SIZE, "each lane holds the window of one center");
static_assert(SLOTS_PER_WARP <= WARP_SIZE, "each lane holds the scalars of at most one slot");

struct Tile {
    Float16 rows[SLOTS_PER_TILE][PADDED_DIM + ROW_PADDING];
    Float16 scratch_rows[CONTEXTS_PER_TILE][PADDED_DIM + ROW_PADDING];
    Float16 coefficients[INPUTS_PER_TILE][TARGETS_PER_TILE + ROW_PADDING];
    // 1 where a context is in the window of a center.
    Float16 window_matrix[CONTEXTS_PER_TILE][CENTERS_PER_TILE + ROW_PADDING];
    uint32 center_masks[SLOTS_PER_TILE];  // a bit for each center for which the slot is scored
    int derivative_sums[SLOTS_PER_TILE];  // for inputs, from index 0, and for the target slots
};

static_assert(sizeof(Tile) <= TILE_BYTES, "compute_tile_bytes in structs.py must match Tile");

__device__ inline void write_shared_row(const Row& row, Float16* destination) {
    UNROLLED_FOR(pack, PACKS_PER_LANE) if (Row::is_in_bounds(pack)) {
        Float16Pack<PACK_SIZE> packed;
        UNROLLED_FOR(index, PACK_SIZE) packed.values[index] = row.values[pack * PACK_SIZE + index];
        ((Float16Pack<PACK_SIZE>*)destination)[pack * WARP_SIZE + lane_id()] = packed;
    }
}

__device__ inline Row read_shared_row(const Float16* source) {
    Row row;
    UNROLLED_FOR(pack, PACKS_PER_LANE) if (Row::is_in_bounds(pack)) {
        const Float16Pack<PACK_SIZE> packed =
            ((const Float16Pack<PACK_SIZE>*)source)[pack * WARP_SIZE + lane_id()];
        UNROLLED_FOR(index, PACK_SIZE) row.values[pack * PACK_SIZE + index] = packed.values[index];
    }
    return row;
}

// Slots are assigned to warps cyclically. Return the slot whose scalars `lane` of this warp holds.
__device__ inline int get_slot(int lane) { return lane * WARPS_PER_TILE + threadIdx.x / WARP_SIZE; }

// Load the tile's rows and masks. `slot_word` is the word of this lane's slot, and `center_word`
// and `window` are those of this lane's center. Return the center mask of this lane's slot.
__device__ inline uint32 load_tile(
    Tile& tile, const float* tables, int64 context_offset, int slot_word, int center_word,
    Window window
) {
    uint32 slot_center_mask = 0;
    UNROLLED_FOR(batch, (SLOTS_PER_WARP + ROWS_PER_LOAD_BATCH - 1) / ROWS_PER_LOAD_BATCH) {
        Row rows[ROWS_PER_LOAD_BATCH];
        UNROLLED_FOR(index, ROWS_PER_LOAD_BATCH)
        if (batch * ROWS_PER_LOAD_BATCH + index < SLOTS_PER_WARP) {
            const int lane = batch * ROWS_PER_LOAD_BATCH + index;
            const int slot = get_slot(lane);
            const int word = __shfl_sync(FULL_WARP_MASK, slot_word, lane);
            const bool is_context = lane < CONTEXTS_PER_TILE / WARPS_PER_TILE;
            const bool is_negative = lane >= NEGATIVE_SLOT_START / WARPS_PER_TILE;
            const bool is_scored = is_context ? window.is_context(slot - HALO_SIZE - lane_id())
                : !is_negative                ? slot == CONTEXTS_PER_TILE + lane_id()
                                              : word != center_word;
            const uint32 center_mask =
                __ballot_sync(FULL_WARP_MASK, is_scored && window.context_count());
            if (center_mask)
                rows[index] =
                    Row::load(tables + (is_context ? 0 : context_offset * PADDED_DIM), word);
            if (IS_CBOW && is_context) tile.window_matrix[slot][lane_id()] = is_scored;
            if (lane_id() == lane) {
                tile.center_masks[slot] = slot_center_mask = center_mask;
                tile.derivative_sums[slot] = 0;
            }
        }
        UNROLLED_FOR(index, ROWS_PER_LOAD_BATCH)
        if (batch * ROWS_PER_LOAD_BATCH + index < SLOTS_PER_WARP)
            write_shared_row(rows[index], tile.rows[get_slot(batch * ROWS_PER_LOAD_BATCH + index)]);
    }
    __syncthreads();
    return slot_center_mask;
}

// Compute the updates for a learning rate of 1. Those of the targets replace their rows, and those
// of the contexts are stored in `scratch_rows`.
__device__ inline void compute_updates(
    Tile& tile, Window window, bool tracks_work, float& loss_sum, float& pair_count
) {
    const auto contexts = tile.rows;
    const auto targets = tile.rows + CONTEXTS_PER_TILE;
    const auto inputs = IS_CBOW ? tile.scratch_rows : contexts;
    const auto input_updates = IS_CBOW ? contexts : tile.scratch_rows;
    if (IS_CBOW)
        multiply_matrices<CENTERS_PER_TILE, CONTEXTS_PER_TILE, PADDED_DIM, true, false>(
            inputs, tile.window_matrix, contexts, [&](int center, int, float sum) {
                const int count = __shfl_sync(FULL_WARP_MASK, window.context_count(), center);
                return __fdividef(sum, max(count, 1));
            }
        );
    multiply_matrices<INPUTS_PER_TILE, PADDED_DIM, TARGETS_PER_TILE, false, true>(
        tile.coefficients, inputs, targets, [&](int input, int target, float score) {
            const uint32 input_mask = IS_CBOW ? 1u << input : tile.center_masks[input];
            const float pair_weight =
                target < CENTERS_PER_TILE ? 1 : (float)NEGATIVE_COUNT / SHARED_NEGATIVE_COUNT;
            const float weight =
                pair_weight * __popc(input_mask & tile.center_masks[CONTEXTS_PER_TILE + target]);
            const LogisticLoss logistic(target < CENTERS_PER_TILE ? 1 : -1, score);
            loss_sum += weight * logistic.loss;
            pair_count += weight;
            const int derivative = tracks_work ? weight * logistic.derivative / DERIVATIVE_UNIT : 0;
            if (derivative) {
                atomicAdd(tile.derivative_sums + input, derivative);
                atomicAdd(tile.derivative_sums + CONTEXTS_PER_TILE + target, derivative);
            }
            return weight * logistic.coefficient;
        }
    );
    multiply_matrices<INPUTS_PER_TILE, TARGETS_PER_TILE, PADDED_DIM, false, false>(
        input_updates, tile.coefficients, targets
    );
    multiply_matrices<TARGETS_PER_TILE, INPUTS_PER_TILE, PADDED_DIM, true, false>(
        targets, tile.coefficients, inputs
    );
    if (IS_CBOW)
        multiply_matrices<CONTEXTS_PER_TILE, CENTERS_PER_TILE, PADDED_DIM, false, false>(
            tile.scratch_rows, tile.window_matrix, input_updates
        );
}

// Return the update of the slot of `lane`.
__device__ inline Row read_update(const Tile& tile, int lane) {
    const bool is_context = lane < CONTEXTS_PER_TILE / WARPS_PER_TILE;
    return read_shared_row((is_context ? tile.scratch_rows : tile.rows)[get_slot(lane)]);
}

// Return the norm of the update of this lane's slot, times the count of its word among the centers.
__device__ inline float estimate_update_norm(const Tile& tile, int slot_word, int center_word) {
    constexpr float FIXED_POINT_UNIT = 0x1p-6f;  // one instruction sums integers over a warp
    uint32 slot_squared_norm = 0, slot_match_mask = 0;
    UNROLLED_FOR(lane, SLOTS_PER_WARP) {
        const Row update = read_update(tile, lane);
        const uint32 partial_sum = fminf(update.partial_dot(update) / FIXED_POINT_UNIT, 0x1p26f);
        const uint32 squared_norm = __reduce_add_sync(FULL_WARP_MASK, partial_sum);
        const int word = __shfl_sync(FULL_WARP_MASK, slot_word, lane);
        const uint32 match_mask = __ballot_sync(FULL_WARP_MASK, word == center_word);
        if (lane_id() == lane) {
            slot_squared_norm = squared_norm;
            slot_match_mask = match_mask;
        }
    }
    return sqrtf(slot_squared_norm * FIXED_POINT_UNIT) * max(__popc(slot_match_mask), 1);
}

// Return the sum of the sigmoid's derivative over the pairs of `slot`. A CBOW context takes the
// sums of all centers in its `center_mask`.
__device__ inline float sum_derivatives(const Tile& tile, int slot, uint32 center_mask) {
    if (!IS_CBOW || slot >= CONTEXTS_PER_TILE) return tile.derivative_sums[slot] * DERIVATIVE_UNIT;
    float sum = 0;
    for (; center_mask; center_mask &= center_mask - 1)
        sum += tile.derivative_sums[__ffs(center_mask) - 1] * DERIVATIVE_UNIT;
    return sum;
}

extern "C" __global__ void __launch_bounds__(WARPS_PER_TILE * WARP_SIZE, PADDED_DIM <= 128 ? 3 : 2)
train_tiles(
    TRAIN_PARAMETERS, const int* __restrict__ tokens, int64 token_count, int64 max_window
) {
    extern __shared__ int4 shared_memory[];
    Tile& tile = *(Tile*)shared_memory;
    const int64 tile_count = (token_count + CENTERS_PER_TILE - 1) / CENTERS_PER_TILE;
    const int64 chunk_start = tile_count * blockIdx.x / gridDim.x;
    const int chunk_size = tile_count * (blockIdx.x + 1) / gridDim.x - chunk_start;
    const float rate_step = (stop_rate - start_rate) / chunk_size;
    const auto get_token = [&](int64 position) {
        return 0 <= position && position < token_count ? tokens[position] : -1;
    };
    const int slot = get_slot(lane_id());
    double loss_sum = 0, pair_count = 0;

    for (int offset = 0; offset < chunk_size; offset++) {
        const int64 tile_start = (chunk_start + offset) * CENTERS_PER_TILE;
        const int64 center = tile_start + lane_id();
        const uint64 bits = random_bits(~rng_key, (chunk_start + offset) * SLOTS_PER_TILE + slot);
        const int word = slot < CONTEXTS_PER_TILE ? get_token(tile_start - HALO_SIZE + slot)
            : slot < NEGATIVE_SLOT_START ? get_token(tile_start - CONTEXTS_PER_TILE + slot)
            : slot < SLOTS_PER_TILE      ? draw_negative(alias_table, alias_count, bits)
                                         : -1;
        const int row = word + (slot < CONTEXTS_PER_TILE ? 0 : context_offset);
        const float damping_threshold = word < 0 ? 0 : damping_thresholds[row];
        const Window window(
            tokens, token_count, center, max_window, random_bits(rng_key, center * TARGET_COUNT)
        );
        const int center_word = get_token(center);
        const uint32 center_mask =
            load_tile(tile, tables, context_offset, word, center_word, window);

        float tile_loss = 0, tile_pair_count = 0;
        compute_updates(tile, window, work, tile_loss, tile_pair_count);
        loss_sum += tile_loss;
        pair_count += tile_pair_count;

        const float rate = (float)start_rate + rate_step * offset;
        const float damped_rate =
            center_mask ? rate * Damping(worker_count, random_bits(bits, 0))(damping_threshold) : 0;
        // The bound grows with the learning rate, so that clipping does not conceal divergence.
        const float max_norm = fmaxf(MAX_UPDATE_NORM, 10 * rate);
        const float step_size =
            fminf(damped_rate, max_norm / estimate_update_norm(tile, word, center_word));
        if (work && step_size)
            add_work(work, row, step_size * sum_derivatives(tile, slot, center_mask));
        UNROLLED_FOR(lane, SLOTS_PER_WARP)
            read_update(tile, lane).atomic_add_to(
                tables, __shfl_sync(FULL_WARP_MASK, row, lane),
                __shfl_sync(FULL_WARP_MASK, step_size, lane)
            );
        __syncthreads();
    }
    add_loss_totals(loss_totals, loss_sum, pair_count);
}
