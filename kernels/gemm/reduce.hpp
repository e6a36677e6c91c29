// Adds the sums of the parts of K, and then scales them and adds any bias. A thread takes four columns.
#pragma once

#include "tile/tile.hpp"

namespace tile::dense {

template <class T>
struct ReduceArguments {
    const u32x4* sums;  // [parts, m, n], of C::Sum
    const float *x_scale, *w_scale, *bias;
    T* out;
    i64 m, n, parts;
};

}  // namespace tile::dense

// The grid is rows by segments of a row.
template <class C>
TILE_DEVICE void gemm_reduce(const tile::dense::ReduceArguments<typename C::T>& a) {
    using namespace tile;
    using Sum = typename C::Sum;
    using Four = Vector<float, 4>;
    constexpr int batch = 4;
    const i64 row = block_id(), col = (block_id<1>() * C::threads + thread_id()) * 4;
    if (col >= a.n) return;
    // These loads come first, so that they are in flight with the sums'.
    const float x_scale = C::scaled ? a.x_scale[row] : 1.0f;
    const Four w_scale = C::scaled ? Four::load(a.w_scale + col) : Four{};
    const Four bias = C::bias ? Four::load(a.bias + col) : Four{};
    Sum totals[4] = {};
    for (int first = 0; first < a.parts; first += batch) {
        u32x4 loaded[batch];
        sweep_span<batch>([&](int i) {
            const i64 part = tile::min(first + i, int(a.parts) - 1);
            loaded[i] = load_unit<Cache::keep>(a.sums + ((part * a.m + row) * a.n + col) / 4);
        });
        sweep_span<batch>([&](int i) {
            sweep_span<4>(
                [&](int e) { totals[e] += first + i < a.parts ? bit_cast<Sum>(loaded[i].word[e]) : 0; });
        });
    }
    Four results;
    sweep_span<4>([&](int e) {
        const float total = float(totals[e]);
        results.set(e, (C::scaled ? total * x_scale * w_scale[e] : total) + bias[e]);
    });
    narrow<typename C::T>(results).store(a.out + row * a.n + col);
}
