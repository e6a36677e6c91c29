// The pipeline of a block GEMM: multiplies gathered rows by shuffled weights, over the whole of K.
#pragma once

#include "tile/mma_pipeline_interleaved.hpp"
#include "tile/mma_pipeline_lds.hpp"
#include "tile/mma_pipeline_widening.hpp"

namespace tile {

template <class G, Cache WeightHint = Cache::keep>
struct GemmPipeline {
    using Weights = WeightFeed<G, WeightHint>;
    using Scales = decltype(Products<G>::scales);
    static constexpr int weights_at = RowFeed<G>::extent + WideningLoop<G>::extent;
    // The chunks of LDS that it needs.
    static constexpr int extent = max(weights_at + Weights::extent + Scales::extent, G::split_k_extent);

    // row_of is as for RowFeed, with any negative rows last, and strip_of as for Strips. `scales` is for a
    // format with a row_group. The whole block must call it, and may then reuse the LDS. Returns whether this
    // wave holds finished sums.
    template <class RowOf, class StripOf>
    static TILE_DEVICE bool run(G& gemm, u32x4* lds, const void* matrix, int row_chunks, RowOf row_of,
                                StripOf strip_of, const ScaleSource& scales = {}) {
        RowFeed<G> rows(lds, matrix, row_chunks, row_of);
        Weights weights{lds + weights_at};
        Products<G> products{Scales(gemm, lds + weights_at + Weights::extent, scales, row_chunks, row_of)};
        if constexpr (is_block_scaled) products.in_second = scales.in_second;
        const int steps = (row_chunks + G::chunks - 1) / G::chunks;
        const auto weights_of = [&](int step) { return G::weights_of_step(strip_of, step, row_chunks); };
        // With asynchronous copies, waves whose rows are all padding only help to fetch.
        const bool has_rows =
            !has_async_copy || G::waves_m == 1 || shuffle(row_of(gemm.first_row_of_group()) >= 0, 0);
        if constexpr (WideningLoop<G>::is_needed) {
            WideningLoop<G>{lds + RowFeed<G>::extent}.run(gemm, rows, weights, weights_of, steps, has_rows);
        } else if constexpr (has_async_copy) {
            pipeline_through_lds<G::depth, is_block_scaled ? 0 : G::overlapping_multiplies>(
                gemm, steps,
                [&](int step, int slot) {
                    rows.fetch(step, slot);
                    weights.fetch(gemm, weights_of(step), slot);
                    products.scales.fetch(gemm, step);
                },
                [&](int step, int slot) {
                    if (has_rows) multiply(gemm, products, rows.view(step, slot), weights, slot);
                },
                [&](int step, int slot) {
                    if constexpr (is_block_scaled && G::Core::is_async)
                        if (has_rows) products.start_batch(gemm, rows.view(step, slot), weights, slot);
                    products.scales.read_step(gemm, step);
                });
        } else {
            InterleavedLoop<G, Weights, StripOf>{gemm, rows, weights, products, strip_of}.run(steps);
        }
        products.finish(gemm);
        return gemm.reduce_split_k(lds);
    }

private:
    static constexpr bool is_block_scaled = same<Products<G>, BlockScaledProducts<G>>;

    // Multiplies a step whose operands are in LDS.
    template <class View>
    static TILE_DEVICE void multiply(G& gemm, Products<G>& products, const View& a, const Weights& b,
                                     int slot) {
        if constexpr (G::Format::ratio == 1 && !is_block_scaled) {
            gemm.multiply(a, b, slot);
        } else if constexpr (G::Core::is_async) {
            products.finish_batches(gemm, a, b, slot);
        } else {
            StoredWeights<G> stored[G::repeat_n], tiles[G::repeat_n];
            sweep_span<G::repeat_k>([&](int k) {
                sweep_span<G::repeat_n>([&](int q) {
                    if (k % G::Format::ratio == 0) stored[q] = b.stored(gemm, slot, q, k);
                    tiles[q] = stored[q].tile(k);
                });
                sweep_span<G::repeat_m>([&](int r) {
                    const auto rows = G::Core::load_a(a, gemm.first_row(r), gemm.first_chunk(k));
                    sweep_span<G::repeat_n>(
                        [&](int q) { products.multiply(gemm, slot, r, q, k, rows, tiles[q]); });
                });
            });
        }
    }
};

}  // namespace tile
