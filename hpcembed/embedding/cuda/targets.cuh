// The target rows that an input vector is scored against. They stay in a warp's registers for
// several inputs, and only their deltas are added to memory.
//
// Required defines: PADDED_DIM, and NEGATIVE_COUNT, which is 0 for hierarchical softmax.
#include "runtime/compilation/common.cuh"
#include "embedding/training/structs.py"
#include "embedding/cuda/row.cuh"

// Targets are processed in groups that fit in registers.
constexpr int TARGET_COUNT = NEGATIVE_COUNT + 1;
constexpr int MAX_GROUP_SIZE =
    VALUES_PER_LANE <= 4 ? 8 : VALUES_PER_LANE <= 12 ? 6 : VALUES_PER_LANE <= 20 ? 3 : 2;
constexpr int GROUP_COUNT = (TARGET_COUNT + MAX_GROUP_SIZE - 1) / MAX_GROUP_SIZE;
constexpr int GROUP_SIZE =
    NEGATIVE_COUNT ? (TARGET_COUNT + GROUP_COUNT - 1) / GROUP_COUNT : MAX_GROUP_SIZE;

// The scalars of each target in a group are replicated on this many adjacent lanes.
constexpr int LANES_PER_TARGET = 4;

// Return the slot of this lane's target in `group`, or -1 if it has none.
__device__ inline int get_lane_slot(int group, int slot_count) {
    const int slot = group * GROUP_SIZE + lane_id() / LANES_PER_TARGET;
    return lane_id() / LANES_PER_TARGET < GROUP_SIZE && slot < slot_count ? slot : -1;
}

// Return the `value` of the lanes of `target` to every lane.
template <typename Value>
__device__ inline Value broadcast_from_target(Value value, int target) {
    return __shfl_sync(FULL_WARP_MASK, value, target * LANES_PER_TARGET);
}

// Sum eight values over the warp, and return sum i to the lanes of target i. Recursive halving
// takes 9 shuffles, where eight separate reductions would take 40.
__device__ inline float reduce_scatter_scores(float (&partial_sums)[8]) {
    UNROLLED_FOR(step, 3) {
        const int half_count = 4 >> step;
        const int distance = half_count * LANES_PER_TARGET;
        const bool is_upper = lane_id() & distance;
        UNROLLED_FOR(index, half_count) {
            const float retained =
                is_upper ? partial_sums[index + half_count] : partial_sums[index];
            const float sent = is_upper ? partial_sums[index] : partial_sums[index + half_count];
            partial_sums[index] = retained + __shfl_xor_sync(FULL_WARP_MASK, sent, distance);
        }
    }
    partial_sums[0] += __shfl_xor_sync(FULL_WARP_MASK, partial_sums[0], 2);
    return partial_sums[0] + __shfl_xor_sync(FULL_WARP_MASK, partial_sums[0], 1);
}

// Return a row that is sampled by the alias method. An entry is (threshold, alias).
__device__ inline int draw_negative(const uint2* alias_table, uint32 alias_count, uint64 bits) {
    const uint32 row = __umulhi(bits >> 32, alias_count);
    const uint2 entry = alias_table[row];
    return (uint32)bits < entry.x ? row : entry.y;
}

// Maps a row's damping threshold to the fraction of its step that it takes. Atomic adds to one row
// are serialized, so a fraction below MIN_FACTOR is rounded stochastically to MIN_FACTOR or 0.
struct Damping {
    static constexpr float MIN_FACTOR = 0.5f;
    float random_cutoff, inverse_worker_count;

    __device__ Damping(int64 worker_count, uint32 bits)
        : random_cutoff(bits * 0x1p-32f * MIN_FACTOR),
          inverse_worker_count(__frcp_rn(worker_count)) {}

    __device__ float operator()(float threshold) const {
        const float factor = threshold * inverse_worker_count;
        return factor > random_cutoff ? fminf(fmaxf(factor, MIN_FACTOR), 1) : 0;
    }
};

// The logistic loss of one score, for a positive label if `sign` is 1 and a negative one if -1.
struct LogisticLoss {
    float coefficient;  // the label minus the prediction
    float derivative;   // of the sigmoid
    float loss;

    __device__ LogisticLoss(float sign, float score) {
        const float margin = sign * score;
        const float exponential = __expf(-fabsf(margin));
        const float sigmoid = __fdividef(1, 1 + exponential);  // of the absolute margin
        coefficient = sign * (margin > 0 ? exponential : 1) * sigmoid;
        derivative = exponential * sigmoid * sigmoid;
        loss = fmaxf(-margin, 0) + __logf(1 + exponential);
    }
};

struct TargetGroup {
    Row rows[GROUP_SIZE], original_rows[GROUP_SIZE];
    float damping_factors[GROUP_SIZE];
    // The scalars of this lane's target:
    int row_index = -1;        // in the context table, or -1 for no target
    float sign = 0;            // 1 for a positive label, -1 for a negative one, 0 to skip it
    float damping_factor = 0;  // the fraction of its step that it takes
    float derivative = 0;      // of the sigmoid, at the latest score

    // Load the rows of the targets from `start` to `stop`.
    __device__ void load_rows(const float* context_table, int start = 0, int stop = GROUP_SIZE) {
        UNROLLED_FOR(target, GROUP_SIZE) if (start <= target && target < stop) {
            const int row = broadcast_from_target(row_index, target);
            rows[target] = original_rows[target] = row < 0 ? Row() : Row::load(context_table, row);
            damping_factors[target] = broadcast_from_target(damping_factor, target);
        }
    }

    // Take one step of logistic regression, and add the input's update to `input_update`. Return
    // the loss of this lane's target.
    //
    // The input's update uses `original_rows`. Previous inputs had the same labels, so their steps
    // in `rows` would make all inputs drift in one direction. On one rank, the negative samples
    // compensate for that, but merging damps this compensation.
    __device__ float update_rows(const Row& input, float learning_rate, Row& input_update) {
        float partial_scores[8] = {};
        UNROLLED_FOR(target, GROUP_SIZE) partial_scores[target] = input.partial_dot(rows[target]);
        const LogisticLoss logistic(sign, reduce_scatter_scores(partial_scores));
        derivative = fabsf(sign) * logistic.derivative;
        UNROLLED_FOR(target, GROUP_SIZE) {
            const float step = broadcast_from_target(learning_rate * logistic.coefficient, target);
            input_update.add_scaled(step, original_rows[target]);
            rows[target].add_scaled(step * damping_factors[target], input);
        }
        return sign ? logistic.loss : 0;
    }

    // Add the deltas of the targets from `start` to `stop` to the table.
    __device__ void store_deltas(float* context_table, int start = 0, int stop = GROUP_SIZE) {
        UNROLLED_FOR(target, GROUP_SIZE) if (start <= target && target < stop) {
            const int row = broadcast_from_target(row_index, target);
            rows[target].add_scaled(-1, original_rows[target]);
            rows[target].atomic_add_to(context_table, row, damping_factors[target] > 0);
        }
    }
};

// `work` is null unless ranks merge.
__device__ inline void add_work(float* work, int64 row, float amount) {
    if (work && amount) atomicAdd(work + row, amount);
}

// Add the sums over the warp to `totals`.
__device__ inline void add_loss_totals(LossTotals* totals, double loss_sum, double pair_count) {
    loss_sum = warp_reduce_sum(loss_sum);
    pair_count = warp_reduce_sum(pair_count);
    if (lane_id() == 0) {
        atomicAdd(&totals->loss_sum, loss_sum);
        atomicAdd(&totals->pair_count, pair_count);
    }
}
