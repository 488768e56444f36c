// Routing of rows through the newest splits. Rows stay in place; only their node indices change.
// Compiled with NODE_INDEX, the unsigned type of those indices; ROUTES_BY_BITS, which is 1 if
// `routing_data` holds the non-default bits and 0 if it holds the bins; and HAS_CATEGORIES.
#include "trees/cuda/structs.cuh"

constexpr int BLOCK_SIZE = PARTITION_BLOCK_SIZE;
constexpr int ROWS_PER_THREAD = PARTITION_ROWS_PER_THREAD;
constexpr int BLOCKS_PER_MULTIPROCESSOR = 2;  // with fewer registers, the loads are serialized
constexpr int MAX_SHARED_NODES = 1024;        // a larger tree is read from global memory
constexpr int MAX_SHARED_PAIRS = 1024;        // with more pairs, global counters rarely contend

// Return 0 for left or 1 for right.
__device__ inline int get_side(NodeHeader header, const Node* node, int bin) {
    if (HAS_CATEGORIES && header.is_categorical) return test_bit(node->right_bitset, bin);
    return (bin > header.threshold_bin) | (bin + header.missing_left == 0);
}

// A thread's rows, which are BLOCK_SIZE apart. All their loads are issued before any is used.
struct RowBatch {
    uint32 first_row;
    int remaining_rows;                    // from `first_row` to the end of the table
    uint32 node_indices[ROWS_PER_THREAD];  // after routing; a row in a leaf stays there
    bool is_in_smaller[ROWS_PER_THREAD];
    const char* headers;
    uint32 header_stride;  // in bytes

    __device__ bool has_row(int k) const { return k * BLOCK_SIZE < remaining_rows; }

    // Return the element for row `k` of an array with one element per row.
    template <typename Value>
    __device__ Value& get_element(Value* array, int k) const {
        return (array + first_row)[k * BLOCK_SIZE];
    }

    __device__ NodeHeader load_header(int k) const {
        const int4 words = *(const int4*)(headers + (uint64)node_indices[k] * header_stride);
        return (const NodeHeader&)words;
    }

    // Route each row down one level. Every thread of the block must call this. `load_header` can
    // then read the first `node_count` nodes.
    __device__ RowBatch(
        uint32 row_count, const Node* nodes, int node_count, const NODE_INDEX* row_nodes,
        const uint8* routing_data
    )
        : first_row(blockIdx.x * ROWS_PER_THREAD * BLOCK_SIZE + threadIdx.x),
          remaining_rows(row_count - first_row) {
        __shared__ int4 shared_headers[MAX_SHARED_NODES];
        UNROLLED_FOR(k, ROWS_PER_THREAD) {
            node_indices[k] = has_row(k) ? get_element(row_nodes, k) : 0;
        }
        const bool uses_shared = node_count <= MAX_SHARED_NODES;
        for (int index = threadIdx.x; uses_shared && index < node_count; index += BLOCK_SIZE)
            shared_headers[index] = *(const int4*)&nodes[index].header;
        headers = uses_shared ? (const char*)shared_headers : (const char*)nodes;
        header_stride = uses_shared ? sizeof(NodeHeader) : sizeof(Node);
        __syncthreads();

        NodeHeader row_headers[ROWS_PER_THREAD];
        int routing_bytes[ROWS_PER_THREAD];
        UNROLLED_FOR(k, ROWS_PER_THREAD) {
            row_headers[k] = load_header(k);
            const uint8* address = ROUTES_BY_BITS
                ? routing_data + first_row / 8 + k * BLOCK_SIZE / 8
                : &get_element(routing_data, k) + (uint64)(uint32)row_headers[k].column * row_count;
            routing_bytes[k] = has_row(k) ? *address : 0;
        }
        UNROLLED_FOR(k, ROWS_PER_THREAD) {
            const NodeHeader& header = row_headers[k];
            const int side = ROUTES_BY_BITS
                ? (routing_bytes[k] >> first_row % 8 & 1) == header.missing_left
                : get_side(header, nodes + node_indices[k], routing_bytes[k]);
            if (header.left) node_indices[k] = header.left + side;
            is_in_smaller[k] = has_row(k) & (header.left != 0) & (side == header.smaller_side);
        }
    }
};

// Moves each row to its child, and lists the rows of the smaller children in any order. A block
// counts its rows in shared memory, and reserves list entries with one global atomic per pair.
extern "C" __global__ void __launch_bounds__(BLOCK_SIZE, BLOCKS_PER_MULTIPROCESSOR) route_rows(
    int64 row_count, const Node* __restrict__ nodes, NODE_INDEX* row_nodes,
    const uint8* __restrict__ routing_data, const NodeRange* frontier,
    const SiblingPair* __restrict__ sibling_pairs, int* smaller_row_counts, int* row_indices
) {
    __shared__ int counters[MAX_SHARED_PAIRS];  // row counts at first, and then list offsets
    const int first_pair = get_pair_index(frontier->start);
    const int shared_pair_count = min(count_pairs(*frontier), MAX_SHARED_PAIRS);
    if (shared_pair_count == 0) return;
    UNROLLED_FOR(k, MAX_SHARED_PAIRS / BLOCK_SIZE) counters[k * BLOCK_SIZE + threadIdx.x] = 0;
    const RowBatch batch(row_count, nodes, frontier->start, row_nodes, routing_data);
    const auto reserve_entries = [&](int pair, int count) {
        return sibling_pairs[first_pair + pair].list_start +
               atomicAdd(smaller_row_counts + first_pair + pair, count);
    };
    const auto has_shared_counter = [](int pair) {
        return sizeof(NODE_INDEX) == 1 || pair < MAX_SHARED_PAIRS;
    };

    uint32 offsets[ROWS_PER_THREAD];
    UNROLLED_FOR(k, ROWS_PER_THREAD) {
        if (batch.has_row(k)) batch.get_element(row_nodes, k) = batch.node_indices[k];
        const int pair = get_pair_index(batch.node_indices[k]) - first_pair;
        if (batch.is_in_smaller[k])
            offsets[k] =
                has_shared_counter(pair) ? atomicAdd(counters + pair, 1) : reserve_entries(pair, 1);
    }
    __syncthreads();
    for (int pair = threadIdx.x; pair < shared_pair_count; pair += BLOCK_SIZE)
        if (counters[pair]) counters[pair] = reserve_entries(pair, counters[pair]);
    __syncthreads();
    UNROLLED_FOR(k, ROWS_PER_THREAD) if (batch.is_in_smaller[k]) {
        const int pair = get_pair_index(batch.node_indices[k]) - first_pair;
        const uint32 position = offsets[k] + (has_shared_counter(pair) ? counters[pair] : 0);
        row_indices[position] = batch.first_row + k * BLOCK_SIZE;
    }
}

// Routes each row to its leaf, adds the leaf's value to its margin, and resets it to the root.
extern "C" __global__ void __launch_bounds__(BLOCK_SIZE, BLOCKS_PER_MULTIPROCESSOR) add_leaf_values(
    int64 row_count, const Node* __restrict__ nodes, NODE_INDEX* row_nodes,
    const uint8* __restrict__ routing_data, const NodeRange* frontier, float* margins
) {
    const RowBatch batch(row_count, nodes, frontier->stop, row_nodes, routing_data);
    float new_margins[ROWS_PER_THREAD];
    UNROLLED_FOR(k, ROWS_PER_THREAD) {
        new_margins[k] =
            batch.load_header(k).value + (batch.has_row(k) ? batch.get_element(margins, k) : 0);
    }
    UNROLLED_FOR(k, ROWS_PER_THREAD) if (batch.has_row(k)) {
        batch.get_element(margins, k) = new_margins[k];
        batch.get_element(row_nodes, k) = 0;
    }
}

// A thread processes one row, and a warp writes one word.
extern "C" __global__ void mark_non_default_rows(
    int64 row_count, const Node* nodes, const NODE_INDEX* row_nodes, const uint8* by_column,
    int64 column_offset, int64 column_count, uint32* non_default_bits
) {
    const int64 row = global_thread_id();
    const Node* node = nodes + (row < row_count ? row_nodes[row] : 0);
    const NodeHeader header = node->header;
    const int64 column = header.column - column_offset;
    const bool is_local_split =
        row < row_count && header.left && 0 <= column && column < column_count;
    const bool is_non_default = is_local_split &&
        get_side(header, node, by_column[column * row_count + row]) == header.missing_left;
    const uint32 word = __ballot_sync(FULL_WARP_MASK, is_non_default);
    if (lane_id() == 0 && row < row_count) non_default_bits[row / WARP_SIZE] = word;
}
