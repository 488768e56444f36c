// CBOW and skip-gram training. Each warp processes a contiguous chunk of the tokens, one center
// position at a time.
//
// The targets of a position are its word and NEGATIVE_COUNT negative samples or, if that is 0, the
// inner nodes on the word's Huffman path. They are scored against each context word (skip-gram) or
// against the mean of the context words (CBOW).
//
// Required defines: IS_CBOW, and those of targets.cuh.
#include "embedding/cuda/targets.cuh"
#include "embedding/cuda/window.cuh"

extern "C" __global__ void __launch_bounds__(128) train_windows(
    TRAIN_PARAMETERS, const int* __restrict__ tokens, int64 token_count, int64 max_window,
    const int* __restrict__ huffman_paths, int64 max_path_length
) {
    const int64 worker = global_thread_id() / WARP_SIZE;
    if (worker >= worker_count) return;
    float* context_table = tables + context_offset * PADDED_DIM;
    const int64 chunk_start = token_count * worker / worker_count;
    const int chunk_size = token_count * (worker + 1) / worker_count - chunk_start;
    const float rate_step = (stop_rate - start_rate) / chunk_size;
    const int slot_count = NEGATIVE_COUNT ? TARGET_COUNT : max_path_length;
    const bool is_leader = lane_id() % LANES_PER_TARGET == 0;  // of its target's lanes
    double loss_sum = 0;
    int64 pair_count = 0;

    for (int offset = 0; offset < chunk_size; offset++) {
        const int64 center = chunk_start + offset;
        const int* center_token = tokens + center;
        // Slot 0 needs no negative sample, so its random bits are used for the window and damping.
        const uint64 bits = random_bits(rng_key, center * TARGET_COUNT);
        const Damping damping(worker_count, bits);
        const Window window(tokens, token_count, center, max_window, bits);
        const int left = window.left;
        const int context_count = window.context_count();
        const int input_count = IS_CBOW ? 1 : context_count;
        if (context_count == 0) continue;
        const auto get_context_word = [&](int index) {
            return center_token[left + index + (left + index >= 0)];  // skips the center
        };
        const auto get_context_factor = [&](int index) {
            return damping(damping_thresholds[get_context_word(index)]);
        };
        const float rate = (float)start_rate + rate_step * offset;

        Row context_mean, mean_update;
        if (IS_CBOW) {
#pragma unroll 4
            for (int index = 0; index < context_count; index++)
                context_mean.add_scaled(
                    __frcp_rn(context_count), Row::load(tables, get_context_word(index))
                );
        }

        float position_loss = 0, position_derivatives = 0;
#pragma unroll 1
        for (int group = 0; group * GROUP_SIZE < slot_count; group++) {
            TargetGroup targets;
            const int slot = get_lane_slot(group, slot_count);
            if (slot >= 0 && !NEGATIVE_COUNT) {
                const int branch = huffman_paths[*center_token * max_path_length + slot];
                if (branch >= 0) {
                    targets.row_index = branch / 2;
                    targets.sign = branch % 2 ? -1 : 1;
                }
            } else if (slot == 0) {
                targets.row_index = *center_token;
                targets.sign = 1;
            } else if (slot > 0) {
                const uint64 slot_bits = random_bits(rng_key, center * TARGET_COUNT + slot);
                const int row = draw_negative(alias_table, alias_count, slot_bits);
                if (row != *center_token) {
                    targets.row_index = row;
                    targets.sign = -1;
                }
            }
            if (!NEGATIVE_COUNT && !__any_sync(FULL_WARP_MASK, targets.sign)) break;
            if (targets.sign)
                targets.damping_factor =
                    damping(damping_thresholds[context_offset + targets.row_index]);
            targets.load_rows(context_table);

            float derivative_sum = 0;
            if (IS_CBOW) {
                position_loss += targets.update_rows(context_mean, rate, mean_update);
                derivative_sum = targets.derivative;
            } else {
                Row next_input = Row::load(tables, get_context_word(0));
                for (int index = 0; index < context_count; index++) {
                    const Row input = next_input;
                    if (index + 1 < context_count)
                        next_input = Row::load(tables, get_context_word(index + 1));
                    Row input_update;
                    position_loss += targets.update_rows(input, rate, input_update);
                    derivative_sum += targets.derivative;
                    input_update.atomic_add_to(
                        tables, get_context_word(index), get_context_factor(index)
                    );
                }
            }
            targets.store_deltas(context_table);
            if (is_leader)
                add_work(
                    work, context_offset + targets.row_index,
                    targets.damping_factor * rate * derivative_sum
                );
            position_derivatives += derivative_sum;
            pair_count += targets.sign ? input_count : 0;
        }

        if (IS_CBOW)
            for (int index = 0; index < context_count; index++)
                mean_update.atomic_add_to(
                    tables, get_context_word(index), get_context_factor(index)
                );
        if (work) {
            const float work_per_context =
                rate * warp_reduce_sum(position_derivatives) / (LANES_PER_TARGET * input_count);
            for (int index = lane_id(); index < context_count; index += WARP_SIZE)
                add_work(
                    work, get_context_word(index), get_context_factor(index) * work_per_context
                );
        }
        loss_sum += position_loss;
    }
    add_loss_totals(loss_totals, is_leader * loss_sum, is_leader * pair_count);
}
