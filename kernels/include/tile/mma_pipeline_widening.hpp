// The main loop for weights that must be widened, with instructions that read both operands from LDS.
//
// The block widens each step's weights into LDS while the step before is multiplied. So a slot holds the
// weights of one step and the rows of the step before, and the loop makes one more pass.
#pragma once

#include "tile/mma_feeds.hpp"
#include "tile/mma_pipeline_lds.hpp"

namespace tile {

template <class G>
struct WideningLoop {
    using Format = typename G::Format;
    using View = BlockedTile<G::block_n, G::chunks>;
    static constexpr bool is_needed = G::Core::is_async && Format::ratio > 1;
    // The chunks of LDS that it needs, besides the feeds'.
    static constexpr int extent = is_needed ? 2 * View::extent : 0;

    u32x4* lds;

    // weights_of(step) gives that step's Strips.
    template <class Weights, class WeightsOf>
    TILE_DEVICE void run(G& gemm, RowFeed<G>& rows, Weights& weights, WeightsOf weights_of, int steps,
                         bool has_rows) const {
        pipeline_through_lds<G::depth, 0>(
            gemm, steps + 1,
            [&](int step, int slot) {
                if (step > 0) rows.fetch(step - 1, slot);
                if (step < steps) weights.fetch(gemm, weights_of(step), slot);
            },
            [&](int step, int slot) {
                if (step < steps) widen(weights, slot, view(step));
            },
            [&](int step, int slot) {
                if (step > 0 && has_rows) gemm.multiply(rows.view(step - 1, slot), *this, step - 1);
            });
    }

    TILE_DEVICE auto operand(const typename G::Geometry& gemm, int step, int q, int k) const {
        return G::Core::load_b(view(step), gemm.first_col(q), gemm.first_chunk(k));
    }

private:
    TILE_DEVICE View view(int step) const { return {lds + (step & 1) * View::extent}; }

    template <class Weights>
    static TILE_DEVICE void widen(const Weights& weights, int slot, const View& to) {
        constexpr u32 count = G::block_n * Weights::chunks;
        sweep_span<(count + G::threads - 1) / G::threads>([&](int pass) {
            const u32 own = pass * G::threads + thread_id(), row = own % G::block_n, chunk = own / G::block_n;
            if ((pass + 1) * G::threads > count && own >= count) return;
            const u32x4 codes = load_unit<Cache::keep>(weights.view(slot).at(0, 0, row, chunk));
            const u32 scale = weights.scale(slot, row / strip_rows, row, chunk);
            u32x4 wide[Format::ratio];
            sweep_span<4>([&](int word) {
                const auto pairs = Format::widen(codes.word[word], scale);
                sweep_span<Format::ratio>([&](int i) { wide[i].word[word] = pairs.word[i]; });
            });
            sweep_span<Format::ratio>(
                [&](int i) { store_unit<Cache::keep>(to.at(0, i, row, chunk * Format::ratio), wide[i]); });
        });
    }
};

}  // namespace tile
