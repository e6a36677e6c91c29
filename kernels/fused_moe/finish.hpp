// The last kernel of each pipeline. Each thread writes one chunk of `out`.
//
//   moe_cast       sums[token], fp32             [ c0 | c1 | ... ]  ->  out[token]
//
//   moe_combine    expert_outputs[token, 0]      [ c0 | c1 | ... ]
//                  expert_outputs[token, 1]    + [ c0 | c1 | ... ]  ->  out[token]
#pragma once

#include "routing.hpp"

namespace tile::moe {

template <class T>
struct CastArguments {
    const float* sums;
    T* out;
    i64 chunks;
};

template <class T>
struct CombineArguments : Routing {
    const T* expert_outputs;
    T* out;
    i64 row_chunks;
};

}  // namespace tile::moe

template <class C>
TILE_DEVICE void moe_cast(const tile::moe::CastArguments<typename C::T>& a) {
    using namespace tile;
    const i64 chunk = block_id() * C::threads + thread_id();
    if (chunk < a.chunks)
        narrow<typename C::T>(Vector<float, 8>::load(a.sums + chunk * 8)).store(a.out + chunk * 8);
}

// Sums a token's expert outputs, in top-k order. The grid is tokens by segments of a row.
template <class C>
TILE_DEVICE void moe_combine(const tile::moe::CombineArguments<typename C::T>& a) {
    using namespace tile;
    using Chunk = Vector<typename C::T, 8>;
    constexpr int batch = 4;
    const i64 token = block_id(), chunk = block_id<1>() * C::threads + thread_id();
    if (chunk >= a.row_chunks) return;
    Vector<float, 8> sum{};
    for (int first = 0; first < a.topk; first += batch) {
        Chunk outputs[batch] = {};
        u32 experts[batch];
        const auto pair_of = [&](int i) { return token * a.topk + tile::min(first + i, int(a.topk) - 1); };
        const auto load = [&](int i) {
            outputs[i] = Chunk::load(a.expert_outputs + (pair_of(i) * a.row_chunks + chunk) * 8);
        };
        // Sorting drops a pair that has no expert here, so its output was never written.
        const auto routed = [&](int i) { return experts[i] < a.experts && first + i < a.topk; };
        // With a map most pairs are elsewhere, so it pays to wait for the ids and read only the others.
        if constexpr (!C::mapped) sweep_span<batch>(load);
        a.template load_experts<C>(experts, pair_of);
        sweep_span<batch>([&](int i) {
            if (C::mapped && routed(i)) load(i);
        });
        sweep_span<batch>([&](int i) {
            sweep_span<8>(
                [&](int col) { sum.set(col, sum[col] + (routed(i) ? to_float(outputs[i][col]) : 0.0f)); });
        });
    }
    narrow<typename C::T>(sum).store(a.out + (token * a.row_chunks + chunk) * 8);
}
