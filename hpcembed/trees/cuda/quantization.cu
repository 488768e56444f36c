// Quantizes gradient pairs to integers. ../cpu/gradients.py explains the steps.
#include "trees/cuda/structs.cuh"

constexpr int EXPONENT_OFFSET = 126;  // a float with the exponent field e is below 2^(e - 126)

// Set the units, and clear `root_sums`. Warp 0 handles the gradients and warp 1 the Hessians.
extern "C" __global__ void compute_units(
    const int64* exponent_counts, TrainParams* params, int64* root_sums
) {
    const int component = threadIdx.x / WARP_SIZE;
    double magnitude_sum = 0, value_count = 0;
    int max_exponent = -EXPONENT_OFFSET;
    for (int field = lane_id(); field < EXPONENT_COUNT; field += WARP_SIZE)
        if (const int64 count = exponent_counts[component * EXPONENT_COUNT + field]) {
            max_exponent = field - EXPONENT_OFFSET;
            magnitude_sum += ldexp((double)count, max_exponent);
            value_count += count;
        }
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2)
        max_exponent = max(max_exponent, __shfl_xor_sync(FULL_WARP_MASK, max_exponent, distance));
    int mean_exponent;
    frexp(warp_reduce_sum(magnitude_sum) / warp_reduce_sum(value_count), &mean_exponent);
    max_exponent += params->headroom;
    const double unit =
        ldexp(1.0, max(mean_exponent - MEAN_GRADIENT_BITS, max_exponent - MAX_GRADIENT_BITS));
    if (lane_id() == 0) {
        (component ? params->hessian_unit : params->gradient_unit) = unit;
        root_sums[component] = 0;
    }
}

extern "C" __global__ void quantize_gradients(
    const float2* __restrict__ gradients, const float* __restrict__ integer_weights,
    int64 row_count, const TrainParams* params, const uint64* round_rng_key, uint64 output,
    int64 row_offset, int2* quantized_gradients, int64* root_sums
) {
    const double gradient_scale = 1 / params->gradient_unit;
    const double hessian_scale = 1 / params->hessian_unit;
    const uint64 rng_key = *round_rng_key ^ output;
    const uint64 sample_threshold = params->subsample * 0x1p32;
    const bool counts_rows = params->min_child_samples > 0;
    GradientSums thread_sums = {0, 0};
#pragma unroll 4
    for (int64 row = global_thread_id(); row < row_count; row += global_thread_count()) {
        const float2 pair = gradients[row];
        const uint64 pair_bits = (uint64)__float_as_uint(pair.y) << 32 | __float_as_uint(pair.x);
        const uint64 noise = random_bits(rng_key, pair_bits);
        const uint32 gradient_noise = noise >> 44, hessian_noise = (uint32)noise >> 12;  // 20 bits
        const int gradient = __double2int_rd(pair.x * gradient_scale + gradient_noise * 0x1p-20);
        const int hessian = __double2int_rd(pair.y * hessian_scale + hessian_noise * 0x1p-20);
        const bool is_sampled = sample_threshold >> 32 ||
                                random_bits(~rng_key, row_offset + row) >> 32 < sample_threshold;
        const int weight = is_sampled ? (integer_weights ? integer_weights[row] : 1) : 0;
        const int min_hessian = (gradient != 0) | (counts_rows & (pair.y > 0));
        const int2 quantized = make_int2(gradient * weight, max(hessian, min_hessian) * weight);
        quantized_gradients[row] = quantized;
        thread_sums = thread_sums + GradientSums{quantized.x, quantized.y};
    }
    GradientSums block_sums = {0, 0};
    block_inclusive_scan(thread_sums.gradient, block_sums.gradient);
    block_inclusive_scan(thread_sums.hessian, block_sums.hessian);
    if (threadIdx.x == 0) {
        atomic_add(root_sums, block_sums.gradient);
        atomic_add(root_sums + 1, block_sums.hessian);
    }
}
