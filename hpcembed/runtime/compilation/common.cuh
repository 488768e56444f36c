// Shared by all kernels: integer types, thread indices, warp and block sums, and random numbers.
#ifndef COMMON_CUH
#define COMMON_CUH

typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef long long int64;
typedef unsigned long long uint64;

constexpr int WARP_SIZE = 32;
constexpr uint32 FULL_WARP_MASK = 0xffffffffu;

#define FLOAT_INFINITY __int_as_float(0x7f800000)
#define UNROLLED_FOR(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

__device__ inline int lane_id() { return threadIdx.x % WARP_SIZE; }
__device__ inline int64 global_thread_id() { return (int64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int64 global_thread_count() { return (int64)gridDim.x * blockDim.x; }

__device__ inline void atomic_add(int64* address, int64 value) {
    atomicAdd((uint64*)address, (uint64)value);
}

// Return the sum over the warp to every lane.
template <typename Value>
__device__ inline Value warp_reduce_sum(Value value) {
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(FULL_WARP_MASK, value, distance);
    return value;
}

template <typename Value>
__device__ inline Value broadcast_last_lane(Value value) {
    return __shfl_sync(FULL_WARP_MASK, value, WARP_SIZE - 1);
}

// Return the sum over this lane and all lower lanes.
template <typename Value>
__device__ inline Value warp_inclusive_scan(Value value) {
    for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
        const Value lower_sum = __shfl_up_sync(FULL_WARP_MASK, value, distance);
        if (lane_id() >= distance) value += lower_sum;
    }
    return value;
}

// Return `total` plus the sum over this thread and all lower ones. Add the block's sum to `total`.
template <typename Value>
__device__ inline Value block_inclusive_scan(Value value, Value& total) {
    __shared__ Value warp_totals[WARP_SIZE];
    value = warp_inclusive_scan(value);
    if (lane_id() == WARP_SIZE - 1) warp_totals[threadIdx.x / WARP_SIZE] = value;
    __syncthreads();
    const Value warp_total = lane_id() < blockDim.x / WARP_SIZE ? warp_totals[lane_id()] : 0;
    value += total + warp_reduce_sum(lane_id() < threadIdx.x / WARP_SIZE ? warp_total : 0);
    total += warp_reduce_sum(warp_total);
    __syncthreads();
    return value;
}

// Return output number `counter` of SplitMix64. It matches `random_bits` in jit.py.
__device__ inline uint64 random_bits(uint64 rng_key, uint64 counter) {
    uint64 bits = rng_key + (counter + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebull;
    return bits ^ (bits >> 31);
}

#endif
