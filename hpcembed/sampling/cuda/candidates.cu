// Enumeration of the candidates of a Bernoulli process, with one warp per subrange. A step is the
// distance from one candidate to the next. The results match ../cpu/candidates.py bit for bit.
// Compiled with INDEX_TYPE, the type of the output indices, and WARPS_PER_BLOCK.
#include "runtime/compilation/common.cuh"
#include "sampling/bernoulli.py"

constexpr int STEPS_PER_LANE = 4, STEPS_PER_BATCH = STEPS_PER_LANE * WARP_SIZE;
constexpr int STAGING_PADDING_INTERVAL = 16;  // padding avoids shared memory bank conflicts
constexpr double MIN_FLOAT32_GAP_SCALE = 0x1p13;
constexpr int AMBIGUOUS_COUNT = -1;

// Return an exponential variate from the high 53 bits. See `uniform_to_exponential` on the CPU.
__device__ inline double bits_to_exponential(uint64 bits) {
    const int64 float_bits = __double_as_longlong((double)((bits >> 11) + 1));
    const int exponent = (float_bits - SQRT_HALF_BITS) >> 52;
    const double mantissa = __longlong_as_double(float_bits - ((int64)exponent << 52));
    const double ratio = (mantissa - 1) / (mantissa + 1);
    double series = 1.0 / (2 * LOG_SERIES_TERMS - 1);
    UNROLLED_FOR(term, LOG_SERIES_TERMS - 1)
        series = fma(series, ratio * ratio, 1.0 / (2 * (LOG_SERIES_TERMS - term) - 3));
    return fma(-2 * ratio, series, (53 - exponent) * LOG_2);
}

// Generates the steps of one subrange in batches. Each lane has consecutive steps of a batch.
struct StepGenerator {
    uint64 rng_key;
    double gap_scale, max_high_bits;
    int low_bit_count;
    int64 counter;
    int64 total_distance = 0;         // the sum of all steps generated so far
    int64 distances[STEPS_PER_LANE];  // that sum up to and including each step of this lane

    __device__ StepGenerator(const BernoulliProcess& process, int64 subrange)
        : rng_key(process.rng_key),
          gap_scale(process.gap_scale),
          max_high_bits((process.subrange_size >> (int)process.low_bit_count) + 1),
          low_bit_count(process.low_bit_count),
          counter((subrange << COUNTER_BITS) + lane_id() * STEPS_PER_LANE) {}

    __device__ void generate_batch() {
        int64 gaps[STEPS_PER_LANE], lane_sum = 0;
        UNROLLED_FOR(k, STEPS_PER_LANE) {
            const double high_bits =
                bits_to_exponential(random_bits(rng_key, counter + k)) * gap_scale;
            gaps[k] = high_bits < max_high_bits ? high_bits : max_high_bits;
        }
        if (low_bit_count) {
            UNROLLED_FOR(k, STEPS_PER_LANE)
                gaps[k] = (gaps[k] << low_bit_count) +
                          (random_bits(~rng_key, counter + k) >> (64 - low_bit_count));
        }
        UNROLLED_FOR(k, STEPS_PER_LANE) distances[k] = lane_sum += gaps[k] + 1;
        const int64 inclusive_sum = total_distance + warp_inclusive_scan(lane_sum);
        UNROLLED_FOR(k, STEPS_PER_LANE) distances[k] += inclusive_sum - lane_sum;
        total_distance = broadcast_last_lane(inclusive_sum);
        counter += STEPS_PER_BATCH;
    }
};

// Count the candidates among `size` indices with float32 gaps, which is several times faster.
// Return AMBIGUOUS_COUNT if a candidate is so close to the end that rounding errors could change
// the count. With long gaps, that happens in about 1% of the subranges.
__device__ inline int64 count_with_float32(const StepGenerator& generator, int64 size) {
    // Distances are in units of -log2(uniform). The error of a step is float32 rounding plus the
    // exact generator's truncation of the gap's high bits.
    const double high_bits_per_unit = generator.gap_scale * LOG_2;
    const float rounding_error = 0x1p-19f;
    const float error_per_step = rounding_error + 1 / high_bits_per_unit;
    double remaining = size / ldexp(high_bits_per_unit, generator.low_bit_count);
    float error_bound = rounding_error * remaining;
    for (int64 count = 0;; count += STEPS_PER_BATCH) {
        float distances[STEPS_PER_LANE], lane_sum = 0;
        UNROLLED_FOR(k, STEPS_PER_LANE) {
            const uint64 bits = random_bits(generator.rng_key, generator.counter + count + k);
            distances[k] = lane_sum -= __log2f((float)((bits >> 11) + 1) * 0x1p-53f);
        }
        const float inclusive_sum = warp_inclusive_scan(lane_sum);
        const float batch_sum = broadcast_last_lane(inclusive_sum);
        error_bound += STEPS_PER_BATCH * error_per_step + rounding_error * batch_sum;
        if (batch_sum + error_bound < (float)remaining) {
            remaining -= batch_sum;
            continue;
        }
        int batch_count = 0, is_ambiguous = 0;
        UNROLLED_FOR(k, STEPS_PER_LANE) {
            const float overshoot = distances[k] + (inclusive_sum - lane_sum) - (float)remaining;
            batch_count += overshoot < 0;
            is_ambiguous |= fabsf(overshoot) <= error_bound;
        }
        batch_count = warp_reduce_sum(batch_count);
        return __any_sync(FULL_WARP_MASK, is_ambiguous) || batch_count == STEPS_PER_BATCH
            ? AMBIGUOUS_COUNT
            : count + batch_count;
    }
}

__device__ inline int64 count_exactly(StepGenerator& generator, int64 size) {
    int64 lane_count = 0;
    for (generator.generate_batch(); generator.total_distance <= size; generator.generate_batch())
        lane_count += STEPS_PER_LANE;
    UNROLLED_FOR(k, STEPS_PER_LANE) lane_count += generator.distances[k] <= size;
    return warp_reduce_sum(lane_count);
}

extern "C" __global__ void __launch_bounds__(WARPS_PER_BLOCK * WARP_SIZE) count_candidates(
    PROCESS_PARAMETERS, int64 first_subrange, int64 subrange_count, int64* counts
) {
    const int64 index = global_thread_id() / WARP_SIZE, subrange = first_subrange + index;
    if (index >= subrange_count) return;
    const BernoulliProcess process{PROCESS_ARGUMENTS};
    const int64 size =
        min(process.subrange_size, process.population - subrange * process.subrange_size);
    StepGenerator generator(process, subrange);
    int64 count = process.gap_scale >= MIN_FLOAT32_GAP_SCALE ? count_with_float32(generator, size)
                                                             : AMBIGUOUS_COUNT;
    if (count < 0) count = count_exactly(generator, size);
    if (lane_id() == 0) counts[index] = count;
}

// Each batch is staged in shared memory, so that the writes to `indices` are coalesced.
extern "C" __global__ void __launch_bounds__(WARPS_PER_BLOCK * WARP_SIZE) write_indices(
    PROCESS_PARAMETERS, int64 first_subrange, int64 subrange_count,
    const int64* __restrict__ candidate_offsets, const int64* __restrict__ removed_ordinals,
    const int64* __restrict__ removed_offsets, INDEX_TYPE* indices
) {
    constexpr int STAGING_SIZE = STEPS_PER_BATCH + STEPS_PER_BATCH / STAGING_PADDING_INTERVAL;
    __shared__ INDEX_TYPE staging[WARPS_PER_BLOCK][STAGING_SIZE];
    const int64 index = global_thread_id() / WARP_SIZE, subrange = first_subrange + index;
    if (index >= subrange_count) return;
    const BernoulliProcess process{PROCESS_ARGUMENTS};
    const auto get_staged = [&](int position) -> INDEX_TYPE& {
        return staging[threadIdx.x / WARP_SIZE][position + position / STAGING_PADDING_INTERVAL];
    };
    const int64 stop = candidate_offsets[index + 1], removed_stop = removed_offsets[index + 1];
    const auto get_removed = [&](int64 removed_index) {
        return removed_index < removed_stop ? removed_ordinals[removed_index] : stop;
    };
    indices -= candidate_offsets[0] - removed_offsets[0];

    // `start`, `stop` and `next_removed` are candidate ordinals.
    StepGenerator generator(process, subrange);
    int64 removed_count = removed_offsets[index], next_removed = get_removed(removed_count);
    for (int64 start = candidate_offsets[index]; start < stop; start += STEPS_PER_BATCH) {
        generator.generate_batch();
        __syncwarp();
        UNROLLED_FOR(k, STEPS_PER_LANE)
            get_staged(lane_id() * STEPS_PER_LANE + k) =
                subrange * process.subrange_size - 1 + generator.distances[k];
        __syncwarp();
        if (next_removed >= start + STEPS_PER_BATCH) {  // usual case: a full batch, none removed
            UNROLLED_FOR(k, STEPS_PER_LANE)
                indices[start - removed_count + k * WARP_SIZE + lane_id()] =
                    get_staged(k * WARP_SIZE + lane_id());
            continue;
        }
        // Each lane skips the removed candidates independently. All end with the same count.
        for (int position = lane_id(); position < STEPS_PER_BATCH && start + position < stop;
             position += WARP_SIZE) {
            const int64 ordinal = start + position;
            while (next_removed < ordinal) next_removed = get_removed(++removed_count);
            if (next_removed != ordinal) indices[ordinal - removed_count] = get_staged(position);
        }
        while (next_removed < min(start + STEPS_PER_BATCH, stop))
            next_removed = get_removed(++removed_count);
    }
}
