// The constants and structs generated from ../structs.py, and device functions on them.
#include "runtime/compilation/common.cuh"
#include "trees/structs.py"

__device__ inline int test_bit(const uint32* bitset, int64 index) {
    return bitset[index >> 5] >> (index & 31) & 1;
}

__device__ inline GradientSums operator+(const GradientSums& a, GradientSums b) {
    return {a.gradient + b.gradient, a.hessian + b.hessian};
}

__device__ inline GradientSums operator-(const GradientSums& a, GradientSums b) {
    return {a.gradient - b.gradient, a.hessian - b.hessian};
}

// Overloads of the warp primitives in common.cuh.
__device__ inline GradientSums warp_reduce_sum(const GradientSums& sums) {
    return {warp_reduce_sum(sums.gradient), warp_reduce_sum(sums.hessian)};
}

__device__ inline GradientSums warp_inclusive_scan(const GradientSums& sums) {
    return {warp_inclusive_scan(sums.gradient), warp_inclusive_scan(sums.hessian)};
}

__device__ inline GradientSums broadcast_last_lane(const GradientSums& sums) {
    return {broadcast_last_lane(sums.gradient), broadcast_last_lane(sums.hessian)};
}

// Return the index of the sibling pair that contains `node`.
__device__ inline int get_pair_index(uint32 node) { return (node + 1) / 2; }

__device__ inline int count_pairs(const NodeRange& level) {
    return get_pair_index(level.stop) - get_pair_index(level.start);
}
