// Conversion between table rows and delta records, with one thread per element.
#include "runtime/compilation/common.cuh"
#include "embedding/stores/delta_records.py"

// The offsets of this thread's element.
struct DeltaOffsets {
    int64 in_tables, in_records;

    __device__ DeltaOffsets(const int64* rows, int64 padded_dim) {
        const int64 index = global_thread_id() / padded_dim;
        const int64 column = global_thread_id() % padded_dim;
        in_tables = rows[index] * padded_dim + column;
        in_records = index * (DELTA_OFFSET + padded_dim) + DELTA_OFFSET + column;
    }
};

__device__ inline float bfloat16_to_float(uint16 bits) {
    return __uint_as_float((uint32)bits << 16);
}

__device__ inline uint16 float_to_bfloat16(float value) {
    return (__float_as_uint(value) + BFLOAT16_ROUNDING_BIAS) >> 16;
}

extern "C" __global__ void write_deltas(
    const float* tables, const float* synced_tables, const int64* rows, int64 row_count,
    int64 padded_dim, uint16* records
) {
    if (global_thread_id() >= row_count * padded_dim) return;
    const DeltaOffsets offsets(rows, padded_dim);
    const float delta = tables[offsets.in_tables] - synced_tables[offsets.in_tables];
    records[offsets.in_records] = float_to_bfloat16(delta);
}

// Replace the local deltas with the merged deltas. Updates since write_deltas are preserved.
extern "C" __global__ void apply_merged_deltas(
    float* tables, float* synced_tables, const int64* rows, int64 row_count, int64 padded_dim,
    const uint16* records, const uint16* merged_deltas
) {
    if (global_thread_id() >= row_count * padded_dim) return;
    const DeltaOffsets offsets(rows, padded_dim);
    const float merged_delta = bfloat16_to_float(merged_deltas[global_thread_id()]);
    synced_tables[offsets.in_tables] += merged_delta;
    tables[offsets.in_tables] += merged_delta - bfloat16_to_float(records[offsets.in_records]);
}
