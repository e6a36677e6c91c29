// How the product of two warp tiles reaches a block's sums, in each format. The main loops call `multiply`
// in the order k, r, q, with q the fastest, and `finish` at the end.
#pragma once

#include "tile/mma_scale_feed.hpp"
#include "tile/mma_weight_feed.hpp"

namespace tile {

template <class G>
struct PlainProducts {
    NoScaleFeed scales;

    template <class A>
    TILE_DEVICE void multiply(G& gemm, int, int r, int q, int k, const A& a, const StoredWeights<G>& b) {
        G::Core::multiply(gemm.sums[r][q], a, b.operand(k));
    }

    TILE_DEVICE void finish(G&) {}
};

// The instruction applies both operands' e8m0 scales.
template <class G>
struct MicroscaledProducts {
    ScaleFeed<G> scales;

    template <class A>
    TILE_DEVICE void multiply(G& gemm, int slot, int r, int q, int k, const A& a, const StoredWeights<G>& b) {
        const u32 own = scales.of(gemm, slot, r, k).of_rows[0] >> 8 * G::Core::piece_of_b(0).col;
        G::Core::multiply_scaled(gemm.sums[r][q], a, own, b.codes, b.scales[0]);
    }

    TILE_DEVICE void finish(G&) {}
};

// Each group's products are added up apart, and then scaled into the sums.
template <class G>
struct BlockScaledProducts {
    using Core = typename G::Core;
    using Sums = typename G::Sums;
    static constexpr int tiles = G::repeat_m * G::repeat_n;

    ScaleFeed<G> scales;
    Sums partial[Core::is_async ? 1 : G::repeat_m][G::repeat_n] = {};
    // The last warp tile to be complete is scaled after the next multiplication has begun, so that the matrix
    // core has work while its result arrives.
    Sums complete = {};
    GroupScales<G> complete_scales = {};

    template <class A>
    TILE_DEVICE void multiply(G& gemm, int slot, int r, int q, int k, const A& a, const StoredWeights<G>& b) {
        const int tile = r * G::repeat_n + q;
        const bool first = k % G::k_span == 0, last = k % G::k_span == G::k_span - 1;
        if (first) partial[r][q] = Sums{};
        Core::multiply(partial[r][q], a, b.operand(k));
        if (tile == 0 ? first : last) add_complete(gemm, (tile + tiles - 1) % tiles);
        if (!last) return;
        complete = partial[r][q];
        complete_scales = scales.of(gemm, slot, r, k);
    }

    TILE_DEVICE void finish(G& gemm) {
        if constexpr (!Core::is_async) add_complete(gemm, tiles - 1);
    }

    // Multiplies a whole step with asynchronous instructions, a row of warp tiles at a time.
    template <class View, class Weights>
    TILE_DEVICE void multiply_async(G& gemm, const View& a, const Weights& b, int slot) {
        const auto pin = [&] { sweep_span<G::repeat_n>([&](int q) { Core::pin(partial[0][q]); }); };
        sweep_span<G::repeat_k / G::k_span * G::repeat_m>([&](int batch) {
            const int first_k = batch / G::repeat_m * G::k_span, r = batch % G::repeat_m;
            pin();
            Core::begin_batch();
            sweep_span<G::k_span>([&](int i) {
                const auto rows = Core::load_a(a, gemm.first_row(r), gemm.first_chunk(first_k + i));
                const auto cols = b.operand(gemm, slot, 0, first_k + i);
                if (i == 0) Core::template multiply<false>(partial[0], rows, cols);
                else Core::multiply(partial[0], rows, cols);
            });
            Core::commit_batch();
            const GroupScales<G> own = scales.of(gemm, slot, r, first_k);
            Core::template wait<0>();
            pin();
            sweep_span<G::repeat_n>([&](int q) { add(gemm.sums[r][q], partial[0][q], own, q); });
        });
    }

private:
    static TILE_DEVICE void add(Sums& sums, const Sums& products, const GroupScales<G>& by, int q) {
        sweep_span<G::lane_sums>([&](int e) {
            const float factor = bit_cast<float>(by.of_rows[e / Core::run]) * by.of_weights[q % 2];
            sums[e] = fma(products[e], factor, sums[e]);
        });
    }

    TILE_DEVICE void add_complete(G& gemm, int tile) const {
        add(gemm.sums[tile / G::repeat_n][tile % G::repeat_n], complete, complete_scales, tile % G::repeat_n);
    }
};

template <class G>
using Products = select<G::Format::row_group == 0, PlainProducts<G>,
                        select<G::Format::bits == 4, MicroscaledProducts<G>, BlockScaledProducts<G>>>;

}  // namespace tile
