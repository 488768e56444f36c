// Training on edges. Each warp processes a contiguous chunk, in batches of EDGE_BATCH_SIZE edges.
//
// An edge's source is scored against its target, in slot 0, and against negative samples. A batch
// shares its negative samples, which would otherwise cause most of the memory traffic.
#include "embedding/cuda/targets.cuh"

static_assert(EDGE_BATCH_SIZE <= WARP_SIZE, "each lane loads one edge of a batch");

extern "C" __global__ void __launch_bounds__(128) train_edges(
    TRAIN_PARAMETERS, const int2* __restrict__ edges, int64 edge_count
) {
    const int64 worker = global_thread_id() / WARP_SIZE;
    if (worker >= worker_count) return;
    float* context_table = tables + context_offset * PADDED_DIM;
    const int64 chunk_start = edge_count * worker / worker_count;
    const int chunk_size = edge_count * (worker + 1) / worker_count - chunk_start;
    const float rate_step = (stop_rate - start_rate) / chunk_size;
    const bool is_leader = lane_id() % LANES_PER_TARGET == 0;  // of its target's lanes
    double loss_sum = 0;
    int64 pair_count = 0;

    for (int offset = 0; offset < chunk_size; offset += EDGE_BATCH_SIZE) {
        const int64 batch_start = chunk_start + offset;
        const int batch_size = min(EDGE_BATCH_SIZE, chunk_size - offset);
        const float rate = (float)start_rate + rate_step * offset;
        const Damping damping(worker_count, random_bits(rng_key, batch_start * TARGET_COUNT));
        const int2 lane_edge = edges[batch_start + min(lane_id(), batch_size - 1)];
        const float lane_source_factor = damping(damping_thresholds[lane_edge.x]);
        const float lane_target_factor = damping(damping_thresholds[context_offset + lane_edge.y]);

        float batch_loss = 0;
#pragma unroll 1
        for (int group = 0; group < GROUP_COUNT; group++) {
            TargetGroup targets;
            const int slot = get_lane_slot(group, TARGET_COUNT);
            const int positive_count = group == 0;
            if (slot > 0) {
                const uint64 bits = random_bits(rng_key, batch_start * TARGET_COUNT + slot);
                targets.row_index = draw_negative(alias_table, alias_count, bits);
                targets.damping_factor =
                    damping(damping_thresholds[context_offset + targets.row_index]);
            }
            targets.load_rows(context_table, positive_count);

            float negative_work = 0;
            for (int index = 0; index < batch_size; index++) {
                const int source = __shfl_sync(FULL_WARP_MASK, lane_edge.x, index);
                const int target = __shfl_sync(FULL_WARP_MASK, lane_edge.y, index);
                const float source_factor = __shfl_sync(FULL_WARP_MASK, lane_source_factor, index);
                const float target_factor = __shfl_sync(FULL_WARP_MASK, lane_target_factor, index);
                // Skip a negative sample that is the target or, with a single table, the source.
                const bool is_endpoint =
                    targets.row_index == target || context_offset + targets.row_index == source;
                targets.sign = slot == 0 ? 1 : slot < 0 || is_endpoint ? 0 : -1;
                if (slot == 0) {
                    targets.row_index = target;
                    targets.damping_factor = target_factor;
                }
                const Row input = Row::load(tables, source);
                targets.load_rows(context_table, 0, positive_count);

                Row input_update;
                batch_loss += targets.update_rows(input, rate, input_update);
                input_update.atomic_add_to(tables, source, source_factor);
                targets.store_deltas(context_table, 0, positive_count);
                pair_count += targets.sign != 0;
                if (work) {
                    const float pair_work = rate * targets.derivative;
                    const float source_work = warp_reduce_sum(pair_work) / LANES_PER_TARGET;
                    if (lane_id() == 0) add_work(work, source, source_factor * source_work);
                    if (is_leader && slot == 0)
                        add_work(work, context_offset + target, target_factor * pair_work);
                    negative_work += pair_work;
                }
            }
            targets.store_deltas(context_table, positive_count);
            if (is_leader && slot > 0)
                add_work(
                    work, context_offset + targets.row_index, targets.damping_factor * negative_work
                );
        }
        loss_sum += batch_loss;
    }
    add_loss_totals(loss_totals, is_leader * loss_sum, is_leader * pair_count);
}
