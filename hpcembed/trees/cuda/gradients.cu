// Computes gradient pairs with one thread per row. ../kernels.py gives the contract.
// LOSS_KERNEL is the name of a function in losses.cuh.
#include "trees/cuda/structs.cuh"
#include "trees/cuda/losses.cuh"

constexpr float MIN_HESSIAN = 1e-16f;
constexpr int MANTISSA_BITS = 23;  // of a float

extern "C" __global__ void compute_gradients(
    const double* __restrict__ parameters, const float* __restrict__ labels,
    const float* __restrict__ float_weights, const float* __restrict__ integer_weights,
    double gradient_factor, const float* __restrict__ margins, int64 output_count, int64 row_count,
    float2* gradients, int64* exponent_counts, double* loss_sum
) {
    __shared__ uint32 block_counts[2][EXPONENT_COUNT];
    __shared__ double block_loss;
    double loss = 0;

    if (threadIdx.x == 0) block_loss = 0;
    for (int output = 0; output < output_count; output++) {
        for (int index = threadIdx.x; index < 2 * EXPONENT_COUNT; index += blockDim.x)
            block_counts[index / EXPONENT_COUNT][index % EXPONENT_COUNT] = 0;
        __syncthreads();
        const auto load_margin_and_label = [&](int64 row) {
            if (row >= row_count) return float2{};
            return make_float2(margins[output * row_count + row], labels[row]);
        };
        float2 prefetched = load_margin_and_label(global_thread_id());
        for (int64 row = global_thread_id(); row < row_count; row += global_thread_count()) {
            const float margin = prefetched.x, label = prefetched.y;
            prefetched = load_margin_and_label(row + global_thread_count());
            const LossInput input = {
                margin, label, output, row, output_count, row_count, parameters, margins, gradients
            };
            const LossTerms terms = LOSS_KERNEL(input);
            const float float_weight = float_weights ? float_weights[row] : 1;
            const float integer_weight = integer_weights ? integer_weights[row] : 1;
            const float2 pair = make_float2(
                terms.gradient * (float)gradient_factor * float_weight,
                fmaxf(terms.hessian, MIN_HESSIAN) * float_weight
            );
            gradients[output * row_count + row] = pair;
            loss += terms.loss * float_weight * integer_weight;
            UNROLLED_FOR(component, 2) {
                const uint32 bits = __float_as_uint(component ? pair.y : pair.x);
                uint32* count = &block_counts[component][bits >> MANTISSA_BITS & 0xff];
                // The hardware combines the lanes' additions to one address only if they add 1.
                atomicAdd(count, 1);
                if (integer_weights) atomicAdd(count, (uint32)integer_weight - 1);
            }
        }
        __syncthreads();
        for (int index = threadIdx.x; index < 2 * EXPONENT_COUNT; index += blockDim.x)
            if (const uint32 count = block_counts[index / EXPONENT_COUNT][index % EXPONENT_COUNT])
                atomic_add(exponent_counts + output * 2 * EXPONENT_COUNT + index, count);
    }

    loss = warp_reduce_sum(loss);
    if (lane_id() == 0) atomicAdd(&block_loss, loss);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(loss_sum, block_loss);
}
