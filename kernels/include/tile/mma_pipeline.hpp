// The pipeline of a block GEMM: multiplies gathered rows by shuffled weights, over the whole of K.
#pragma once

#include "tile/mma_pipeline_interleaved.hpp"

namespace tile {

template <class G, Cache WeightHint = Cache::keep>
struct GemmPipeline {
    using Weights = WeightFeed<G, WeightHint>;
    // The chunks of LDS that it needs.
    static constexpr int extent = max(RowFeed<G>::extent + Weights::extent, G::split_k_extent);

    // row_of is as for RowFeed, with any negative rows last, and strip_of as for Strips. The whole block must
    // call it, and may then reuse the LDS. Returns whether this wave holds finished sums.
    template <class RowOf, class StripOf>
    static TILE_DEVICE bool run(G& gemm, u32x4* lds, const void* matrix, int row_chunks, RowOf row_of,
                                StripOf strip_of) {
        RowFeed<G> rows(lds, matrix, row_chunks, row_of);
        Weights weights{lds + RowFeed<G>::extent};
        const int steps = (row_chunks + G::chunks - 1) / G::chunks;
        if constexpr (has_async_copy) {
            // Waves whose rows are all padding only help to fetch.
            const bool has_rows = G::waves_m == 1 || shuffle(row_of(gemm.first_row_of_group()) >= 0, 0);
            gemm.template pipeline<true>(
                steps,
                [&](int step, int slot) {
                    rows.fetch(step, slot);
                    weights.fetch(gemm, strips(strip_of, step * G::chunks, row_chunks), slot);
                },
                [](int, int) {},
                [&](int step, int slot) {
                    if (has_rows) gemm.multiply(rows.view(step, slot), weights, slot);
                });
        } else {
            InterleavedLoop<G, Weights, StripOf>{gemm, rows, weights, strip_of}.run(steps);
        }
        return gemm.reduce_split_k(lds);
    }
};

}  // namespace tile
