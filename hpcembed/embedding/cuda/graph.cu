// Edge sampling and random walks, with one thread per sample or walk. `GraphKernels` documents the
// arguments, and ../cpu/graph.py draws the same random numbers. An empty array is a null pointer.
#include "runtime/compilation/common.cuh"
#include "embedding/sources/structs.py"

// The random numbers of one edge sample or walk.
struct RandomStream {
    uint64 rng_key, counter = 0;

    __device__ uint64 draw_bits() { return random_bits(rng_key, counter++); }
    __device__ double draw_uniform() { return (draw_bits() >> 11) * 0x1p-53; }
};

struct Graph : Adjacency {
    __device__ int64 get_degree(int node) const { return offsets[node + 1] - offsets[node]; }

    // Return a neighbour of `node`, with probability proportional to the weight of its arc.
    __device__ int sample_neighbour(int node, RandomStream& rng) const {
        int64 start = offsets[node], stop = offsets[node + 1];
        const double* cumulative = cumulative_weights;
        if (!cumulative) return neighbours[start + (int64)(rng.draw_uniform() * (stop - start))];
        const double point =
            cumulative[start] + rng.draw_uniform() * (cumulative[stop] - cumulative[start]);
        while (stop - start > 1) {
            const int64 middle = (start + stop) / 2;
            (cumulative[middle] <= point ? start : stop) = middle;
        }
        return neighbours[start];
    }

    // Return whether an arc leads from `source`, which must not be a sink, to `target`.
    __device__ bool has_arc(int source, int target) const {
        int64 start = offsets[source], stop = offsets[source + 1];
        while (stop - start > 1) {
            const int64 middle = (start + stop) / 2;
            (neighbours[middle] <= target ? start : stop) = middle;
        }
        return neighbours[start] == target;
    }

    // Return the next node of a node2vec walk, by rejection sampling. After as many rejections as
    // `node` has arcs, a scan is cheaper, so it falls back to weighted reservoir sampling.
    __device__ int sample_biased_neighbour(
        int previous, int node, double p, double q, RandomStream& rng
    ) const {
        const auto compute_bias = [&](int candidate) {
            if (candidate == previous) return 1 / p;
            return q == 1 || has_arc(previous, candidate) ? 1 : 1 / q;
        };
        const double max_bias = fmax(fmax(1 / p, 1 / q), 1.0);
        for (int64 remaining_trials = get_degree(node); remaining_trials > 0; remaining_trials--) {
            const int candidate = sample_neighbour(node, rng);
            const double threshold = rng.draw_uniform() * max_bias;
            // Most thresholds give the same outcome for the biases 1 and 1 / q, which saves the
            // search.
            const bool skips_search =
                candidate != previous && (threshold < 1) == (threshold < 1 / q);
            if (threshold < (skips_search ? 1 : compute_bias(candidate))) return candidate;
        }
        int selected = previous;
        double total_weight = 0;
        for (int64 arc = offsets[node]; arc < offsets[node + 1]; arc++) {
            const double weight =
                cumulative_weights ? cumulative_weights[arc + 1] - cumulative_weights[arc] : 1;
            const double biased_weight = weight * compute_bias(neighbours[arc]);
            total_weight += biased_weight;
            if (rng.draw_uniform() * total_weight <= biased_weight) selected = neighbours[arc];
        }
        return selected;
    }
};

// An edge has its source in `x` and its target in `y`. An alias entry has its threshold in `x`.
extern "C" __global__ void sample_edges(
    const int2* endpoints, int64 edge_count, const uint2* alias_table, int64 directed,
    ADJACENCY_PARAMETERS, int64 hops, uint64 rng_key, int2* samples, int64 sample_count
) {
    const int64 index = global_thread_id();
    if (index >= sample_count) return;
    const Graph graph{{ADJACENCY_ARGUMENTS}};
    RandomStream rng{random_bits(rng_key, index)};
    int64 edge_index = rng.draw_uniform() * edge_count;
    const uint64 bits = rng.draw_bits();
    if (alias_table && (uint32)(bits >> 32) >= alias_table[edge_index].x)
        edge_index = alias_table[edge_index].y;
    int2 edge = endpoints[edge_index];
    if (!directed && bits & 1) edge = make_int2(edge.y, edge.x);
    int node = edge.y;
    for (int steps = rng.draw_uniform() * hops; steps > 0 && graph.get_degree(node); steps--) {
        node = graph.sample_neighbour(node, rng);
        if (node != edge.x) edge.y = node;
    }
    samples[index] = edge;
}

extern "C" __global__ void generate_walks(
    ADJACENCY_PARAMETERS, const int64* start_nodes, double p, double q,
    const uint32* keep_thresholds, uint64 rng_key, int* walks, int64 walk_count, int64 walk_length
) {
    const int64 index = global_thread_id();
    if (index >= walk_count) return;
    const Graph graph{{ADJACENCY_ARGUMENTS}};
    RandomStream rng{random_bits(rng_key, index)};
    int* output = walks + index * (walk_length + 1);
    int previous = -1, node = start_nodes[index];
    for (int visit_count = 1;; visit_count++) {
        if (!keep_thresholds || (uint32)(rng.draw_bits() >> 32) <= keep_thresholds[node])
            *output++ = node;
        if (visit_count == walk_length || !graph.get_degree(node)) return;
        const bool is_unbiased = previous < 0 || (p == 1 && q == 1);
        const int next_node = is_unbiased
            ? graph.sample_neighbour(node, rng)
            : graph.sample_biased_neighbour(previous, node, p, q, rng);
        previous = node;
        node = next_node;
    }
}
