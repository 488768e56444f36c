// Histograms of the smaller children of a level. Compiled with BLOCK_SIZE.
//
// The work is linearized by column group, then by sibling pair, then by listed row. Each block
// processes an equal range of it: it accumulates a pair's rows in shared memory, and flushes the
// sums to the pair's histogram.
#include "trees/cuda/structs.cuh"

constexpr int FLUSH_COST = 2048;      // a flush takes about as long as this many rows
constexpr int MIN_BLOCK_COST = 2048;  // a small level uses fewer blocks
constexpr int ROWS_IN_FLIGHT = 4;     // rows that a thread loads before it uses the first

// Eight lanes process a row, and each loads the bins of four columns as one word. If the last group
// is at most half full, four lanes do, and shared memory has two replicas of each of its columns.
constexpr int WORDS_PER_ROW = COLUMNS_PER_GROUP / 4;

// Shared memory is [bin][gradient or Hessian][column], so each column has a separate bank.
constexpr int SHARED_BYTES_PER_BIN = 2 * COLUMNS_PER_GROUP * sizeof(int);

// Clears the histograms of the frontier. Block 0 also computes `cumulative_costs`.
extern "C" __global__ void prepare_histograms(
    const NodeRange* frontier, const int* smaller_row_counts, int64 bins_per_slot,
    GradientSums* histograms, int64* cumulative_costs
) {
    const int first_pair = get_pair_index(frontier->start);
    const int pair_count = count_pairs(*frontier);
    for (int64 index = global_thread_id(); index < pair_count * bins_per_slot;
         index += global_thread_count())
        histograms[first_pair * bins_per_slot + index] = {0, 0};
    if (blockIdx.x > 0) return;
    int64 total_cost = 0;
    for (int base = 0; base < pair_count; base += blockDim.x) {
        const int index = base + threadIdx.x;
        const int64 row_count = index < pair_count ? smaller_row_counts[first_pair + index] : 0;
        const int64 cumulative_cost =
            block_inclusive_scan<int64>(row_count ? row_count + FLUSH_COST : 0, total_cost);
        if (index < pair_count) cumulative_costs[index] = cumulative_cost;
    }
}

__device__ inline bool sum_overflows(int previous, int addend) {
    return (previous ^ addend >> 31) > 0x7fffffff - abs(addend);
}

// One column group of one pair's histogram in global memory.
struct GroupHistogram {
    GradientSums* sums;
    const int* bin_offsets;
    int column_count, lanes_per_row;

    __device__ int get_column(int bank) const { return bank & (4 * lanes_per_row - 1); }

    // Shared counters have 32 bits, because wider shared atomics are slow. If adding `pair` to
    // `previous` wrapped around at the byte offset `address`, add the carry to the 64-bit sum.
    __device__ void add_carry(uint32 address, int2 previous, int2 pair) const {
        const int column = get_column(address / 4);
        if (column >= column_count) return;
        GradientSums* bin = sums + bin_offsets[column] + address / SHARED_BYTES_PER_BIN;
        if (sum_overflows(previous.x, pair.x))
            atomic_add(&bin->gradient, pair.x < 0 ? -(1ll << 32) : 1ll << 32);
        if (sum_overflows(previous.y, pair.y)) atomic_add(&bin->hessian, 1ll << 32);
    }
};

// One lane's state in the loop over rows, which dominates the training time.
struct HistogramAccumulator {
    uint32 rotation;      // in bits
    uint32 bank_offsets;  // one byte for each of the lane's columns: 4 * bank

    // Each group of eight lanes starts at a different byte of its words, so at every step the 32
    // lanes access 32 different banks.
    __device__ HistogramAccumulator() {
        rotation = make_opaque(lane_id() / WORDS_PER_ROW * 8);
        const uint32 unrotated_offsets = 0x0c080400 + lane_id() % WORDS_PER_ROW * 0x10101010;
        bank_offsets = make_opaque(rotate_word(unrotated_offsets));
    }

    // Stop the compiler from recomputing `value` for each row, which costs more than the adds.
    __device__ static uint32 make_opaque(uint32 value) {
        return __shfl_sync(FULL_WARP_MASK, value, lane_id());
    }

    __device__ uint32 rotate_word(uint32 word) const {
        return __funnelshift_r(word, word, rotation);
    }

    // Add a gradient pair to the four bins that `word` holds.
    __device__ void add_row(
        uint32 word, int2 pair, int* counters, const GroupHistogram& histogram
    ) const {
        uint32 addresses[4];
        int2 previous[4];
        bool has_wrapped = false;
        UNROLLED_FOR(step, 4) {
            // Compute bin * SHARED_BYTES_PER_BIN + bank * 4 in one instruction.
            asm("prmt.b32 %0, %1, %2, %3;"
                : "=r"(addresses[step])
                : "r"(rotate_word(word)), "r"(bank_offsets), "r"(0xcc04 + 0x11 * step));
            int* counter = (int*)((char*)counters + addresses[step]);
            previous[step] = make_int2(
                atomicAdd(counter, pair.x), atomicAdd(counter + COLUMNS_PER_GROUP, pair.y)
            );
            has_wrapped |=
                sum_overflows(previous[step].x, pair.x) | (previous[step].y > 0x7fffffff - pair.y);
        }
        if (has_wrapped)
            UNROLLED_FOR(step, 4) histogram.add_carry(addresses[step], previous[step], pair);
    }
};

// Add the shared counters to `histogram` and reset them. Four adjacent lanes handle both sums of
// two bins, which fill one sector of global memory.
__device__ inline void flush_counters(int* counters, const GroupHistogram& histogram) {
    const int component = threadIdx.x % 2;  // GRADIENT_INDEX or HESSIAN_INDEX
    const int bank = threadIdx.x / 4 % COLUMNS_PER_GROUP;
    const int column = histogram.get_column(bank);
    const int first_bin = threadIdx.x / (4 * COLUMNS_PER_GROUP) * 2 + lane_id() / 2 % 2;
    const int start = histogram.bin_offsets[min(column, histogram.column_count)];
    const int bin_count = histogram.bin_offsets[min(column + 1, histogram.column_count)] - start;
    int64* sums = (int64*)(histogram.sums + start) + component;
    UNROLLED_FOR(step, HISTOGRAM_SHARED_COUNTERS / BLOCK_SIZE) {
        const int bin = first_bin + step * BLOCK_SIZE / (2 * COLUMNS_PER_GROUP);
        int* counter = counters + (bin * 2 + component) * COLUMNS_PER_GROUP + bank;
        if (bin >= bin_count) break;
        if (const int sum = *counter) {
            atomic_add(sums + 2 * bin, sum);
            *counter = 0;
        }
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK_SIZE, 1024 / BLOCK_SIZE) build_histograms(
    const NodeRange* frontier, const SiblingPair* sibling_pairs, const int* smaller_row_counts,
    const int64* cumulative_costs, const uint32* __restrict__ by_row, int64 row_count,
    int64 column_count, const int* bin_offsets, const int2* __restrict__ gradients,
    const int* __restrict__ row_indices, GradientSums* histograms
) {
    extern __shared__ int counters[];
    const int first_pair = get_pair_index(frontier->start);
    const int pair_count = count_pairs(*frontier);
    if (pair_count == 0) return;

    // The work on a last group that is at most half full costs half as much.
    const int64 group_work = cumulative_costs[pair_count - 1];
    const int64 group_count = (column_count + COLUMNS_PER_GROUP - 1) / COLUMNS_PER_GROUP;
    const bool has_half_group =
        group_count * COLUMNS_PER_GROUP - column_count >= COLUMNS_PER_GROUP / 2;
    const int64 total_work = group_work * group_count;
    const int64 full_cost_work = total_work - has_half_group * group_work;
    const int64 total_cost = full_cost_work + (total_work - full_cost_work + 1) / 2;
    const int64 block_cost = max((total_cost + gridDim.x - 1) / gridDim.x, (int64)MIN_BLOCK_COST);
    const auto cost_to_position = [&](int64 cost) {
        return min(cost + max(cost - full_cost_work, 0ll), total_work);
    };
    const int64 stop = cost_to_position((blockIdx.x + 1) * block_cost);
    int64 position = cost_to_position(blockIdx.x * block_cost);
    if (position >= stop) return;
    const HistogramAccumulator accumulator;
    for (int index = threadIdx.x; index < HISTOGRAM_SHARED_COUNTERS; index += BLOCK_SIZE)
        counters[index] = 0;

    while (position < stop) {
        const int64 group = position / group_work;
        const int64 group_position = position % group_work;
        int pair = 0;  // relative to first_pair, found by binary search
        for (int step = 1 << 31 - __clz(pair_count); step > 0; step /= 2)
            if (pair + step <= pair_count && cumulative_costs[pair + step - 1] <= group_position)
                pair += step;
        const int list_length = smaller_row_counts[first_pair + pair];
        const int* list = row_indices + sibling_pairs[first_pair + pair].list_start;
        const int64 remaining_work = cumulative_costs[pair] - group_position;
        const int64 block_work = min(remaining_work, stop - position);
        const int list_start = max(list_length - remaining_work, 0ll);
        const int list_stop = list_length - (remaining_work - block_work);
        position += block_work;
        if (list_start >= list_stop) continue;

        const GroupHistogram histogram = {
            histograms + (int64)(first_pair + pair) * bin_offsets[column_count],
            bin_offsets + group * COLUMNS_PER_GROUP,
            (int)min(column_count - group * COLUMNS_PER_GROUP, (int64)COLUMNS_PER_GROUP),
            has_half_group && group == group_count - 1 ? WORDS_PER_ROW / 2 : WORDS_PER_ROW,
        };
        const uint32* lane_words =
            by_row + group * row_count * WORDS_PER_ROW + (lane_id() & histogram.lanes_per_row - 1);
        asm("" : "+l"(lane_words));  // for the same reason as make_opaque
        const uint32 row_stride = BLOCK_SIZE / histogram.lanes_per_row;
        __syncthreads();
        for (uint32 base = list_start + threadIdx.x / histogram.lanes_per_row; base < list_stop;
             base += ROWS_IN_FLIGHT * row_stride) {
            uint32 rows[ROWS_IN_FLIGHT], words[ROWS_IN_FLIGHT];
            int2 gradient_pairs[ROWS_IN_FLIGHT];
            UNROLLED_FOR(k, ROWS_IN_FLIGHT) {
                rows[k] = min(base + k * row_stride, list_stop - 1);
                if (first_pair) rows[k] = list[rows[k]];  // the root has all rows and no list
            }
            UNROLLED_FOR(k, ROWS_IN_FLIGHT) {
                words[k] = __ldg(lane_words + (int64)rows[k] * WORDS_PER_ROW);
                gradient_pairs[k] = gradients[rows[k]];
            }
            UNROLLED_FOR(k, ROWS_IN_FLIGHT) {
                if (base + k * row_stride < list_stop)
                    accumulator.add_row(words[k], gradient_pairs[k], counters, histogram);
            }
        }
        __syncthreads();
        flush_counters(counters, histogram);
    }
}
