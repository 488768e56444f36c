// Computes the gradients of LambdaMART. ../kernels.py gives the contract.
// A warp handles a query group and each lane one row at a time, so the sums need no atomics.
#include "trees/cuda/structs.cuh"

constexpr float MIN_MARGIN_DISTANCE = 0.01f;  // bounds the weight of a pair with equal margins

__device__ inline float compute_discount(int64 position) { return 1 / log2f(position + 2); }

extern "C" __global__ void compute_lambdas(
    const int64* __restrict__ sorted_rows, const int64* group_starts, int64 group_count,
    const double* inverse_ideal_dcgs, const float* __restrict__ margins,
    const float* __restrict__ gains, float2* gradients
) {
    const int64 group = global_thread_id() / WARP_SIZE;
    if (group >= group_count) return;
    const int64* rows = sorted_rows + group_starts[group];
    const int row_count = group_starts[group + 1] - group_starts[group];
    const float inverse_ideal_dcg = inverse_ideal_dcgs[group];
    const bool are_all_tied = margins[rows[0]] == margins[rows[row_count - 1]];
    float lambda_sum = 0;
    for (int position = lane_id(); position < row_count; position += WARP_SIZE) {
        const float margin = margins[rows[position]], gain = gains[rows[position]];
        const float discount = compute_discount(position);
        const int other_count = position < TRUNCATION_LEVEL ? row_count : TRUNCATION_LEVEL;
        float2 pair = make_float2(0, 0);
        for (int other = 0; other < other_count; other++) {
            const float gain_difference = gain - gains[rows[other]];
            if (gain_difference == 0) continue;
            const float sign = copysignf(1, gain_difference);
            const float margin_difference = sign * (margin - margins[rows[other]]);
            const float discount_difference = discount - compute_discount(other);
            float weight = fabsf(gain_difference * discount_difference) * inverse_ideal_dcg;
            if (!are_all_tied) weight /= MIN_MARGIN_DISTANCE + fabsf(margin_difference);
            const float swap_probability = 1 / (1 + expf(margin_difference));
            pair.x -= sign * swap_probability * weight;
            pair.y += swap_probability * (1 - swap_probability) * weight;
            lambda_sum += swap_probability * weight;
        }
        gradients[rows[position]] = pair;
    }
    lambda_sum = warp_reduce_sum(lambda_sum);
    const float scale = lambda_sum > 0 ? log1pf(lambda_sum) / (lambda_sum * logf(2)) : 1;
    for (int position = lane_id(); position < row_count; position += WARP_SIZE) {
        gradients[rows[position]].x *= scale;
        gradients[rows[position]].y *= scale;
    }
}
