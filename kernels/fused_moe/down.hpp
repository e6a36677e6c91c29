// GEMM 1: y times w2, scaled by the routing weight.
//
//                             one slice      block_n1 a step, across all of hidden
//                              +-----+      +-----+-----+-----+
//   DownFromLds        block_m |  y  |  ->  |  0  |  1  | ... |   added to the tokens' fp32 sums
//                              +-----+      +-----+-----+-----+
//
//                               block_k1 a step, across all of intermediate
//                              +-----+-----+-----+      +----------+
//   DownFromMemory     block_m |  0  |  1  | ... |  ->  | block_n1 |   a 16-bit row for each pair
//                              +-----+-----+-----+      +----------+
#pragma once

#include "expert_tile.hpp"

namespace tile::moe {

template <class C>
using DownGemm =
    BlockGemm<Mma<typename C::T, C::warp_m1, C::warp_k1>, Extents<C::block_m, C::block_n1, C::block_k1>,
              Extents<C::warp_per_block_m1, C::warp_per_block_n1, C::warp_per_block_k1>, C::pipeline_depth>;

// Multiplies one slice of y in LDS into every output column, and adds the results to the tokens' fp32 sums.
template <class C>
struct DownFromLds {
    using G = DownGemm<C>;
    using Weights = WeightFeed<G, weight_hint<C>>;
    static constexpr int extent = Weights::extent;

    template <class Y>
    static TILE_DEVICE void run(const GemmArguments& a, i64 expert, int first_k, const Y& y,
                                const TileRows<C::block_m>& tile_rows, u32x4* lds) {
        const Matrix down = Matrix::of(a.w2, expert, a.hidden, a.intermediate);
        G gemm;
        Weights weights{lds};
        G::share_operands();
        gemm.template pipeline<false>(
            (down.height + G::block_n - 1) / G::block_n,
            [&](int step, int slot) {
                const auto strip_of = [&](int strip) {
                    return down.strip(step * G::block_n + strip * strip_rows);
                };
                weights.fetch(gemm, strips(strip_of, first_k / chunk_elements, down.row_chunks), slot);
            },
            [](int, int) {},
            [&](int step, int slot) {
                gemm.clear();
                gemm.multiply(y, weights, slot);
                gemm.finish();
                add_to_tokens(a, gemm, step * G::block_n, tile_rows);
            });
    }

    static TILE_DEVICE void add_to_tokens(const GemmArguments& a, const G& gemm, int first_col,
                                          const TileRows<C::block_m>& tile_rows) {
        gemm.for_each_run([&](int r, int e, int row, int tile_col) {
            const int token = tile_rows.token[row], col = first_col + gemm.first_col(0) + tile_col;
            const float weight = tile_rows.weight[row];
            if (token < 0) return;
            float* first = static_cast<float*>(a.result) + i64(token) * int(a.hidden) + col;
            sweep_span<G::repeat_n>([&](int q) {
                Vector<float, G::Core::run> values;
                sweep_span<G::Core::run>([&](int i) { values.set(i, weight * gemm.sums[r][q][e + i]); });
                if (col + q * G::Core::size < int(a.hidden)) accumulate(first + q * G::Core::size, values);
            });
        });
    }
};

// Multiplies whole rows of y in global memory into one slice of the output columns, with a row for each pair.
template <class C>
struct DownFromMemory {
    using G = DownGemm<C>;
    using OutputTile = SwizzledTile<C::block_m, G::block_n / chunk_elements>;
    static constexpr int extent = max(Projection<C, G>::extent, OutputTile::extent);

    // Leaves the result at the start of `lds`. No barrier follows.
    static TILE_DEVICE OutputTile run(const GemmArguments& a, i64 expert, int first_col,
                                      const TileRows<C::block_m>& tile_rows, u32x4* lds) {
        const Matrix down = Matrix::of(a.w2, expert, a.hidden, a.intermediate);
        const auto strip_of = [&](int strip) { return down.strip(first_col + strip * strip_rows); };
        G gemm;
        const OutputTile outputs{lds};
        if (!Projection<C, G>::run(gemm, lds, a.rows, tile_rows.pair, down.row_chunks, strip_of))
            return outputs;
        gemm.for_each_run([&](int r, int e, int row, int tile_col) {
            const float weight = tile_rows.weight[row];
            sweep_span<G::repeat_n>([&](int q) {
                store_run<typename C::T, G::Core::run>(
                    outputs, row, gemm.first_col(q) + tile_col,
                    [&](int i) { return weight * gemm.sums[r][q][e + i]; });
            });
        });
        return outputs;
    }
};

}  // namespace tile::moe
