// The formulas for leaf weights and split gains, which all CUDA splitters share.
// ../cpu/gain.py defines the numerator and the denominator of a leaf weight.
#include "trees/cuda/structs.cuh"

// Evaluates the splits of one node on one column.
struct SplitEvaluator {
    double l1, l2, gradient_unit, hessian_unit, min_gain, min_child_weight;
    double lower_bound, upper_bound, parent_gradient, parent_hessian, parent_gain;
    double max_unclipped_weight;  // up to this magnitude, leaf weights need not be computed
    int monotone_constraint;

    __device__ SplitEvaluator(
        const TrainParams& params, const Node& node, GradientSums total, int column_type,
        double row_fraction = 1
    )
        : l1(params.l1), l2(params.l2), gradient_unit(params.gradient_unit),
          hessian_unit(params.hessian_unit), min_gain(params.min_gain * row_fraction),
          min_child_weight(fmax(params.min_child_weight * row_fraction, params.hessian_unit)),
          lower_bound(node.lower_bound), upper_bound(node.upper_bound),
          parent_gradient(total.gradient * gradient_unit),
          parent_hessian(total.hessian * hessian_unit),
          monotone_constraint(column_type == CATEGORICAL ? 0 : column_type) {
        max_unclipped_weight = monotone_constraint ? -1 : fmin(-lower_bound, upper_bound);
        parent_gain = compute_gain_for_weight(
            compute_numerator(parent_gradient), parent_hessian + l2, compute_leaf_weight(total)
        );
    }

    // Return -gradient, soft-thresholded by l1.
    __device__ double compute_numerator(double gradient) const {
        return fabs(gradient) > l1 ? copysign(l1, gradient) - gradient : 0;
    }

    __device__ double clip_weight(double weight) const {
        return fmin(fmax(weight, lower_bound), upper_bound);
    }

    __device__ double compute_leaf_weight(GradientSums sums) const {
        const double denominator = sums.hessian * hessian_unit + l2;
        return clip_weight(
            denominator > 0 ? compute_numerator(sums.gradient * gradient_unit) / denominator : 0
        );
    }

    // Return twice the reduction in loss from a leaf with `weight`.
    __device__ static double compute_gain_for_weight(
        double numerator, double denominator, double weight
    ) {
        return __dmul_rn(weight, 2 * numerator - denominator * weight);
    }

    // Return the gain of a split, or 0 if it violates a constraint. __dmul_rn prevents fused
    // multiply-adds, so that swapping the children gives exactly the same gain.
    __device__ double compute_split_gain(GradientSums left_sums) const {
        const double left_hessian = left_sums.hessian * hessian_unit;
        const double right_hessian = parent_hessian - left_hessian;
        if (left_hessian < min_child_weight || right_hessian < min_child_weight) return 0;
        const double left_gradient = left_sums.gradient * gradient_unit;
        const double left_numerator = compute_numerator(left_gradient);
        const double right_numerator = compute_numerator(parent_gradient - left_gradient);
        const double left_denominator = left_hessian + l2;
        const double right_denominator = right_hessian + l2;
        double children_gain;
        if (fabs(left_numerator) <= max_unclipped_weight * left_denominator &&
            fabs(right_numerator) <= max_unclipped_weight * right_denominator) {
            children_gain = __dmul_rn(left_numerator * left_numerator, right_denominator) +
                            __dmul_rn(right_numerator * right_numerator, left_denominator);
            children_gain /= left_denominator * right_denominator;
        } else {
            const double left_weight = clip_weight(left_numerator / left_denominator);
            const double right_weight = clip_weight(right_numerator / right_denominator);
            if (monotone_constraint * (right_weight - left_weight) < 0) return 0;
            children_gain =
                compute_gain_for_weight(left_numerator, left_denominator, left_weight) +
                compute_gain_for_weight(right_numerator, right_denominator, right_weight);
        }
        return children_gain - parent_gain >= min_gain ? children_gain - parent_gain : 0;
    }
};

// Give every lane the warp's highest gain, and the lowest index among the lanes with that gain.
__device__ inline void warp_argmax(double& gain, int& index) {
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2) {
        const double other_gain = __shfl_xor_sync(FULL_WARP_MASK, gain, distance);
        const int other_index = __shfl_xor_sync(FULL_WARP_MASK, index, distance);
        if (other_gain > gain || (other_gain == gain && other_index < index)) {
            gain = other_gain;
            index = other_index;
        }
    }
}

// The best split that a lane has evaluated.
struct BestSplit {
    double gain = 0;
    int key;  // 2 * position + missing_left; the lower key wins a tie
    GradientSums left_sums = {0, 0};

    __device__ BestSplit(int position) : key(2 * position) {}

    __device__ int get_position() const { return key / 2; }
    __device__ int get_missing_left() const { return key % 2; }

    __device__ void try_split(
        const SplitEvaluator& evaluator, GradientSums split_sums, int position, int missing_left
    ) {
        const double split_gain = evaluator.compute_split_gain(split_sums);
        if (split_gain > gain) {
            gain = split_gain;
            key = 2 * position + missing_left;
            left_sums = split_sums;
        }
    }

    // Give every lane the gain and key of the warp's best split. Return whether this lane had it.
    __device__ bool reduce_over_warp() {
        const int lane_key = key;
        warp_argmax(gain, key);
        return key == lane_key;
    }
};
