// Small float16 matrices in shared memory, and their products on tensor cores (sm_80 or later).

struct Float16 {
    uint16 bits;

    Float16() = default;
    __device__ Float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }

    __device__ operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

// Adjacent values that are loaded or stored with one instruction.
template <int COUNT>
struct alignas(2 * COUNT) Float16Pack {
    Float16 values[COUNT];
};

constexpr int MMA_SIZE = 16;

// An MMA_SIZE x MMA_SIZE submatrix, distributed over a warp in the operand layout of `mma`.
struct MmaFragment {
    uint32 quadrants[4];

    // Load the fragment at (row, column) of `matrix` or, if TRANSPOSED, of its transpose.
    template <bool TRANSPOSED, int STRIDE>
    __device__ static MmaFragment load(const Float16 (*matrix)[STRIDE], int row, int column) {
        // Each lane supplies the address of one row of an 8 x 8 quadrant.
        const int row_offset = lane_id() & 8;
        const int column_offset = lane_id() / 16 * 8;
        const int quadrant_row = lane_id() % 8;
        const Float16* address =
            TRANSPOSED ? &matrix[column + column_offset + quadrant_row][row + row_offset]
                       : &matrix[row + row_offset + quadrant_row][column + column_offset];
        MmaFragment fragment;
        uint32* outputs = fragment.quadrants;
#define LOAD_QUADRANTS(qualifiers)                                                        \
    asm volatile(                                                                         \
        "ldmatrix.sync.aligned.m8n8.x4" qualifiers ".b16 {%0, %1, %2, %3}, [%4];"         \
        : "=r"(outputs[0]), "=r"(outputs[1]), "=r"(outputs[2]), "=r"(outputs[3])          \
        : "r"((uint32)__cvta_generic_to_shared(address))                                  \
        : "memory"                                                                        \
    )
        if (TRANSPOSED) LOAD_QUADRANTS(".trans.shared");
        else LOAD_QUADRANTS(".shared");
        return fragment;
    }

    // Add the dot products of these rows with rows 0 to 7 (half 0) or 8 to 15 (half 1) of `other`.
    __device__ void multiply_accumulate(
        const MmaFragment& other, int half, float (&sums)[4]
    ) const {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(quadrants[0]), "r"(quadrants[1]), "r"(quadrants[2]), "r"(quadrants[3]),
              "r"(other.quadrants[half]), "r"(other.quadrants[half + 2]));
    }
};

struct IdentityEpilogue {
    __device__ float operator()(int, int, float sum) const { return sum; }
};

// Set the M x N `product[i][j]` to `epilogue(i, j, sum over k < K of left[i][k] * right[k][j])`,
// with float32 accumulation. A TRANSPOSED operand is stored as its transpose. All threads of the
// block must call this, and it ends with a barrier.
template <int M, int K, int N, bool LEFT_TRANSPOSED, bool RIGHT_TRANSPOSED, typename ProductRow,
          typename LeftRow, typename RightRow, typename Epilogue = IdentityEpilogue>
__device__ inline void multiply_matrices(
    ProductRow* product, const LeftRow* left, const RightRow* right, Epilogue epilogue = {}
) {
    constexpr int FRAGMENTS_PER_ROW = N / MMA_SIZE;
    constexpr int FRAGMENT_COUNT = M / MMA_SIZE * FRAGMENTS_PER_ROW;
    for (int fragment = threadIdx.x / WARP_SIZE; fragment < FRAGMENT_COUNT;
         fragment += blockDim.x / WARP_SIZE) {
        const int start_row = fragment / FRAGMENTS_PER_ROW * MMA_SIZE;
        const int start_column = fragment % FRAGMENTS_PER_ROW * MMA_SIZE;
        float sums[2][4] = {};
        UNROLLED_FOR(step, K / MMA_SIZE) {
            const MmaFragment rows =
                MmaFragment::load<LEFT_TRANSPOSED>(left, start_row, step * MMA_SIZE);
            const MmaFragment columns =
                MmaFragment::load<!RIGHT_TRANSPOSED>(right, start_column, step * MMA_SIZE);
            UNROLLED_FOR(half, 2) rows.multiply_accumulate(columns, half, sums[half]);
        }
        UNROLLED_FOR(column_half, 2) UNROLLED_FOR(row_half, 2) {
            const int row = start_row + 8 * row_half + lane_id() / 4;
            const int column = start_column + 8 * column_half + lane_id() % 4 * 2;
            Float16Pack<2> pair;
            UNROLLED_FOR(index, 2)
                pair.values[index] =
                    epilogue(row, column + index, sums[column_half][2 * row_half + index]);
            *(Float16Pack<2>*)&product[row][column] = pair;
        }
    }
    __syncthreads();
}
