// GEMM 1: y times w2, plus any bias, scaled by the routing weight unless x was.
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

template <class C, SumLayout Layout, class Operand = typename C::Weights::Operand>
using DownGemm = BlockGemm<WarpGemm<Operand, Operand, float, C::warp_m1, C::warp_k1, Layout>,
                           Extents<C::block_m, C::block_n1, C::block_k1>,
                           Extents<C::warp_per_block_m1, C::warp_per_block_n1, C::warp_per_block_k1>,
                           C::pipeline_depth, typename C::Weights>;

template <class C>
TILE_DEVICE ShuffledMatrix down_weights(const GemmArguments& a, const ExpertTile& tile) {
    return expert_matrix<typename C::Weights>(a.w2, tile.expert, a.hidden, a.intermediate);
}

// Multiplies one slice of y in LDS into every output column, and adds the results to the tokens' fp32 sums.
template <class C>
struct DownFromLds {
    using G = DownGemm<C, SumLayout::across_lanes>;
    using Weights = WeightFeed<G, weight_hint<C>>;
    static constexpr int extent = Weights::extent;

    template <class Y>
    static TILE_DEVICE void run(const GemmArguments& a, const ExpertTile& tile, const Y& y, u32x4* lds) {
        const ShuffledMatrix down = down_weights<C>(a, tile);
        G gemm;
        const WaveRows<G> rows(a, gemm, tile);
        Weights weights{lds};
        G::share_operands();
        gemm.template pipeline<false>(
            (down.height + G::block_n - 1) / G::block_n,
            [&](int step, int slot) {
                const auto strip_of = [&](int strip) {
                    return down.strip(step * G::block_n + strip * strip_rows);
                };
                weights.fetch(gemm, strips(strip_of, tile.slice * Y::chunks, down.row_chunks), slot);
            },
            [](int, int) {},
            [&](int step, int slot) {
                gemm.clear();
                gemm.multiply(y, weights, slot);
                gemm.finish();
                if (C::bias && tile.slice == 0) {
                    add_bias<G>(gemm.sums, a.w2_bias, [&](int q) {
                        return TileColumns{tile.expert, down.height, step * G::block_n + gemm.first_col(q)};
                    });
                }
                if constexpr (!C::weight_on_input) rows.apply_weights(gemm);
                add_to_tokens(a, gemm, step * G::block_n, rows);
            });
    }

    static TILE_DEVICE void add_to_tokens(const GemmArguments& a, const G& gemm, int first_col,
                                          const WaveRows<G>& rows) {
        gemm.for_each_run([&](int r, int e, int row, int tile_col) {
            const int token = rows.routed(a, r, row - gemm.first_row(r)).token;
            const int col = first_col + gemm.first_col(0) + tile_col;
            if (token < 0) return;
            float* first = static_cast<float*>(a.result) + i64(token) * int(a.hidden) + col;
            sweep_span<G::repeat_n>([&](int q) {
                Vector<float, G::Core::run> values;
                sweep_span<G::Core::run>([&](int i) { values.set(i, gemm.sums[r][q][e + i]); });
                if (col + q * G::Core::size < int(a.hidden)) accumulate(first + q * G::Core::size, values);
            });
        });
    }
};

// Multiplies whole rows of y in global memory into one slice of the output columns, with a row for each pair.
template <class C>
struct DownFromMemory {
    using G = DownGemm<C, SumLayout::long_runs>;
    using Pipeline = GemmPipeline<G, weight_hint<C>>;
    using Epilogue = GemmEpilogue<G, typename C::T>;

    static TILE_DEVICE void run(const GemmArguments& a, const ExpertTile& tile) {
        u32x4* lds = block_lds<C, max(Pipeline::extent, Epilogue::extent)>();
        const ShuffledMatrix down = down_weights<C>(a, tile);
        const int first_col = tile.slice * G::block_n;
        G gemm;
        const auto columns_of = [&](int q) {
            return TileColumns{tile.expert, down.height, first_col + gemm.first_col(q)};
        };
        const float* scales = block_scales<typename C::Weights, C::scale_rows>(
            a.weight_scales, columns_of(0).row(0, 1), a.intermediate);
        if (!Pipeline::run(
                gemm, lds, a.rows, a.intermediate / G::Core::chunk_elements,
                [&](int row) { return tile.row(a, row).pair; },
                [&](int strip) { return down.strip(first_col + strip * strip_rows); },
                {a.row_scales, {scales, scales}}))
            return;
        const WaveRows<G> rows(a, gemm, tile);
        constexpr bool scaled = has_channel_scales<typename C::Weights>;
        // With no bias between them, the row's scale and its weight make one factor.
        constexpr bool weight_with_scale = !C::weight_on_input && scaled && !C::bias;
        if constexpr (scaled) {
            rows.multiply(gemm, a, [&](RoutedRow row, float weight) {
                return (weight_with_scale ? weight : 1.0f) * a.row_scales[max(row.pair, 0)];
            });
            apply_channel_scales<G>(gemm.sums, a.weight_scales, columns_of);
        }
        if constexpr (C::bias) add_bias<G>(gemm.sums, a.w2_bias, columns_of);
        if constexpr (!C::weight_on_input && !weight_with_scale) rows.apply_weights(gemm);
        Epilogue::store(
            gemm, lds, static_cast<typename C::T*>(a.result), down.height, first_col,
            [&](int r, int row) { return rows.routed(a, r, row).pair; },
            [&](int r, int q, int e) { return gemm.sums[r][q][e]; });
    }
};

}  // namespace tile::moe
