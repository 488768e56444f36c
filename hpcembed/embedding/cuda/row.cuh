// A table row of PADDED_DIM floats, distributed over the registers of a warp.
//
// From sm_90, one atomic instruction adds four floats, so a lane holds packs of four. On older
// GPUs, adjacent lanes hold adjacent floats, so that scalar atomics coalesce. Only `load` and
// `atomic_add_to` depend on this layout.
#if __CUDA_ARCH__ >= 900 && !defined(FORCE_SCALAR_ATOMICS)
#define PACK_SIZE 4
#else
#define PACK_SIZE 1
#endif

constexpr int PACKS_PER_LANE = (PADDED_DIM + PACK_SIZE * WARP_SIZE - 1) / (PACK_SIZE * WARP_SIZE);
constexpr int VALUES_PER_LANE = PACKS_PER_LANE * PACK_SIZE;

struct Row {
    float values[VALUES_PER_LANE] = {};

    __device__ static bool is_in_bounds(int pack) {
        return (pack * WARP_SIZE + lane_id()) * PACK_SIZE < PADDED_DIM;
    }

    // Loads bypass the L1 cache, which would hide the atomic updates of this and other warps.
    __device__ static Row load(const float* table, int index) {
        Row row;
        const float* source = table + (int64)index * PADDED_DIM + lane_id() * PACK_SIZE;
        UNROLLED_FOR(pack, PACKS_PER_LANE) if (is_in_bounds(pack)) {
#if PACK_SIZE == 4
            const float4 loaded = __ldcg((const float4*)source + pack * WARP_SIZE);
            float* elements = row.values + 4 * pack;
            elements[0] = loaded.x;
            elements[1] = loaded.y;
            elements[2] = loaded.z;
            elements[3] = loaded.w;
#else
            row.values[pack] = __ldcg(source + pack * WARP_SIZE);
#endif
        }
        return row;
    }

    // Plain stores would lose updates, which costs several points of accuracy.
    __device__ void atomic_add_to(float* table, int index, float scale) const {
        if (scale == 0) return;
        float* destination = table + (int64)index * PADDED_DIM + lane_id() * PACK_SIZE;
        UNROLLED_FOR(pack, PACKS_PER_LANE) if (is_in_bounds(pack)) {
#if PACK_SIZE == 4
            const float* elements = values + 4 * pack;
            atomicAdd(
                (float4*)destination + pack * WARP_SIZE,
                make_float4(
                    scale * elements[0], scale * elements[1], scale * elements[2],
                    scale * elements[3]
                )
            );
#else
            atomicAdd(destination + pack * WARP_SIZE, scale * values[pack]);
#endif
        }
    }

    __device__ void add_scaled(float scale, const Row& other) {
        UNROLLED_FOR(index, VALUES_PER_LANE) values[index] += scale * other.values[index];
    }

    // Return this lane's partial sum of the dot product.
    __device__ float partial_dot(const Row& other) const {
        float sum = 0;
        UNROLLED_FOR(index, VALUES_PER_LANE) sum += values[index] * other.values[index];
        return sum;
    }
};
