// The pipeline for a few tokens, where launches and waiting for memory take most of the time. It has no
// sorting and no final sum: each pair is a product of a vector and a matrix, on the vector units.
//
//   moe_direct_gate_up   a block for each pair and slice     y[pair] = activation(w1[e] @ x[token])
//   moe_direct_down      a block for each token and slice    out[token] = sum of weight * (w2[e] @ y[pair])
//
// Pairs that share an expert each read its weights. Their blocks are neighbours, so that a cache
// may serve the later ones.
#pragma once

#include "activation.hpp"
#include "expert_tile.hpp"

namespace tile::moe {

template <class T>
struct DirectArguments : Routing {
    const T* rows;         // x, or y for the down projection
    const u32x4* weights;  // shuffled
    const float *weight_scales, *bias;
    T* result;
    const float* topk_weights;
    i64 tokens, hidden, intermediate;
    float limit;

    // A pair's routing weight if this GEMM applies it, and otherwise 1.
    TILE_DEVICE float weight_if(bool applies, i64 pair) const { return applies ? topk_weights[pair] : 1.0f; }
};

// The sums of a vector's products with Parts matrices of C::block_n rows. K is cut into segments, which the
// waves along K take in turn. A wave loads a whole segment at once, with a row of a strip for each lane.
template <class C, int Parts, int ChunkElements>
struct VectorSums {
    using T = typename C::T;
    static constexpr int lanes_along_k = wave_size / strip_rows;
    static constexpr int segment_chunks = C::block_k / C::waves_k / ChunkElements;
    static constexpr int loads = segment_chunks / lanes_along_k,
                         strips = C::block_n / C::waves_n / strip_rows;

    const int wave = uniform_wave_id();
    float sums[Parts][strips] = {};

    static TILE_DEVICE int segments(int row_chunks) {
        return (row_chunks + segment_chunks - 1) / segment_chunks;
    }
    TILE_DEVICE int wave_k() const { return u32(wave) / C::waves_n; }
    TILE_DEVICE int first_col(int q) const { return (u32(wave) % C::waves_n * strips + q) * strip_rows; }

    static TILE_DEVICE u32 own_chunk(int segment, int load) {
        return segment * segment_chunks + u32(thread_id()) % wave_size / strip_rows + load * lanes_along_k;
    }

    template <class Body>
    static TILE_DEVICE void for_each_sum(Body body) {
        sweep_span<Parts>([&](int part) { sweep_span<strips>([&](int q) { body(part, q); }); });
    }

    // Adds `factor` times the biases of Parts matrices, once for the whole wave.
    TILE_DEVICE void add_bias(const float* bias, i64 first_matrix, int height, int block_col, float factor) {
        for_each_sum([&](int part, int q) {
            const TileColumns columns{first_matrix + part, height, block_col + first_col(q)};
            const float term = bias[columns.row(u32(thread_id()) % strip_rows, 1)];
            sums[part][q] = fma(lane_id() < strip_rows ? term : 0.0f, factor, sums[part][q]);
        });
    }

    // The whole block must call one of these two.
    TILE_DEVICE void store_y(const DirectArguments<T>& a, i64 pair, int block_col) {
        reduce([&](int col, const float* z) {
            if (block_col + col < int(a.intermediate))
                a.result[pair * a.intermediate + block_col + col] =
                    from_float<T>(gated<C>(z[0], z[Parts - 1], a.limit));
        });
    }

    TILE_DEVICE void store_out(const DirectArguments<T>& a, i64 token, int block_col) {
        reduce([&](int col, const float* sum) {
            if (block_col + col < a.hidden)
                a.result[token * a.hidden + block_col + col] = from_float<T>(sum[0]);
        });
    }

private:
    // Adds up the lanes' and the waves' sums, in a fixed order, and calls body(col, totals) once for each of
    // the block's columns.
    template <class Body>
    TILE_DEVICE void reduce(Body body) {
        struct Partials { float of[C::waves_k][Parts][C::block_n]; };
        auto& lds = shared<Partials>().of;
        for_each_sum([&](int part, int q) {
            float sum = sums[part][q];
            sum += bit_cast<float>(shuffle_xor<strip_rows>(bit_cast<u32>(sum)));
            if constexpr (lanes_along_k == 4)
                sum += bit_cast<float>(shuffle_xor<2 * strip_rows>(bit_cast<u32>(sum)));
            if (lane_id() < strip_rows) lds[wave_k()][part][first_col(q) + lane_id()] = sum;
        });
        block_sync();
        for (int col = thread_id(); col < C::block_n; col += C::threads) {
            float totals[Parts] = {};
            sweep_span<C::waves_k>(
                [&](int k) { sweep_span<Parts>([&](int part) { totals[part] += lds[k][part][col]; }); });
            body(col, totals);
        }
    }
};

// Products with 16-bit weights.
template <class C, int Parts>
struct VectorProducts : VectorSums<C, Parts, chunk_elements> {
    using Sums = VectorSums<C, Parts, chunk_elements>;
    using T = typename C::T;
    using Chunk = Vector<T, chunk_elements>;
    static constexpr int loads = Sums::loads, strips = Sums::strips;

    // Adds `factor` times one segment of the products. The parts' matrices follow `matrix` in memory.
    TILE_DEVICE void add(const T* vector, const ShuffledMatrix& matrix, int block_col, int segment,
                         float factor) {
        const u32 lane = u32(thread_id()) % wave_size;
        Chunk x[loads], w[loads][Parts][strips];
        sweep_span<loads>([&](int i) {
            const u32 chunk = min(Sums::own_chunk(segment, i), u32(matrix.row_chunks - 1));
            Sums::for_each_sum([&](int part, int q) {
                const u32x4* strip = matrix.strip(block_col + this->first_col(q)) +
                                     i64(part) * matrix.height * matrix.row_chunks;
                w[i][part][q] = Chunk::template load<weight_hint<C>>(
                    reinterpret_cast<const T*>(strip + (chunk * strip_rows + lane % strip_rows)));
            });
            x[i] = Chunk::load(vector + chunk * chunk_elements);
        });
        pin_loads();
        sweep_span<loads>([&](int i) {
            const bool within_k = int(Sums::own_chunk(segment, i)) < matrix.row_chunks;
            Sums::for_each_sum([&](int part, int q) {
                float dot = 0.0f;
                sweep_span<chunk_elements>(
                    [&](int e) { dot = fma(to_float(x[i][e]), to_float(w[i][part][q][e]), dot); });
                this->sums[part][q] = fma(within_k ? dot : 0.0f, factor, this->sums[part][q]);
            });
        });
    }
};

}  // namespace tile::moe

// The grid is slots by tokens by slices.
template <class C>
TILE_DEVICE void moe_direct_gate_up(const tile::moe::DirectArguments<typename C::T>& a) {
    using namespace tile;
    constexpr int parts = C::gate_up ? 2 : 1;
    const i64 token = block_id<1>(), pair = token * a.topk + block_id();
    const int block_col = int(block_id<2>()) * C::block_n;
    const u32 expert = uniform(a.template expert_of<C>(pair));
    if (expert >= a.experts) return;
    const auto gate =
        ShuffledMatrix::of(a.weights, expert * parts, a.intermediate, a.hidden / chunk_elements);
    moe::VectorProducts<C, parts> products;
    const float weight = a.weight_if(C::weight_on_input, pair);
    if (C::bias && products.wave_k() == 0)
        products.add_bias(a.bias, expert * parts, a.intermediate, block_col, 1.0f);
    for (int segment = products.wave_k(); segment < products.segments(gate.row_chunks); segment += C::waves_k)
        products.add(a.rows + token * a.hidden, gate, block_col, segment, weight);
    products.store_y(a, pair, block_col);
}

// The grid is tokens by slices. The segments of all the token's slots are shared among the waves.
template <class C>
TILE_DEVICE void moe_direct_down(const tile::moe::DirectArguments<typename C::T>& a) {
    using namespace tile;
    const i64 token = block_id();
    const int block_col = int(block_id<1>()) * C::block_n, row_chunks = int(a.intermediate / chunk_elements);
    moe::VectorProducts<C, 1> products;
    const u32 topk = u32(a.topk), all_segments = topk * products.segments(row_chunks);
    for (u32 i = products.wave_k(); i < all_segments; i += C::waves_k) {
        const i64 pair = token * topk + i % topk;
        const float weight = a.weight_if(!C::weight_on_input, pair);
        const u32 expert = uniform(a.template expert_of<C>(pair));
        if (expert >= a.experts) continue;
        if (C::bias && i < topk) products.add_bias(a.bias, expert, a.hidden, block_col, weight);
        products.add(a.rows + pair * a.intermediate,
                     ShuffledMatrix::of(a.weights, expert, a.hidden, row_chunks), block_col, i / topk,
                     weight);
    }
    products.store_out(a, token, block_col);
}
