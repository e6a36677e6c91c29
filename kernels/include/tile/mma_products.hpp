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
    TILE_DEVICE void multiply(G& gemm, int, int r, int q, int, const A& a, const StoredWeights<G>& b) {
        G::Core::multiply(gemm.sums[r][q], a, b.codes);
        G::Core::end_multiply();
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
        G::Core::end_multiply();
    }

    TILE_DEVICE void finish(G&) {}
};

// Each group's products are added up apart, and then scaled into the sums.
template <class G>
struct BlockScaledProducts {
    using Core = typename G::Core;
    using Sums = typename G::Sums;
    static constexpr int tiles = G::repeat_m * G::repeat_n, runs = G::lane_sums / Core::run;
    // A warp tile is scaled after this many more have been multiplied, so that the matrix core has work while
    // its result arrives.
    static constexpr int lag = 2;

    struct Factors { float of_run[runs]; };
    struct Waiting {
        Sums products;
        Factors factors;
    };

    ScaleFeed<G> scales;
    u32 in_second;  // as in ScaleSource
    Sums partial[Core::is_async ? 1 : G::repeat_m][G::repeat_n] = {};
    Waiting waiting[lag] = {};

    template <class A>
    TILE_DEVICE void multiply(G& gemm, int slot, int r, int q, int k, const A& a, const StoredWeights<G>& b) {
        if (k % G::k_span == 0) partial[r][q] = Sums{};
        Core::multiply(partial[r][q], a, b.codes);
        Core::end_multiply();
        if (k % G::k_span < G::k_span - 1) return;
        add_oldest(gemm, r * G::repeat_n + q);
        waiting[lag - 1] = {partial[r][q], factors(scales.of(gemm, slot, r, k), q)};
    }

    TILE_DEVICE void finish(G& gemm) {
        if constexpr (!Core::is_async) sweep_span<lag>([&](int tile) { add_oldest(gemm, tile); });
    }

    // With asynchronous instructions, a step is a batch for each group and each row of warp tiles. This
    // starts one. The caller starts the first, and can then do other work before `finish_batches`.
    template <class View, class Weights>
    TILE_DEVICE void start_batch(const G& gemm, const View& a, const Weights& b, int slot, int batch = 0) {
        const int first_k = batch / G::repeat_m * G::k_span, r = batch % G::repeat_m;
        pin_partial();
        Core::begin_batch();
        sweep_span<G::k_span>([&](int i) {
            const auto rows = Core::load_a(a, gemm.first_row(r), gemm.first_chunk(first_k + i));
            const auto cols = b.operand(gemm, slot, 0, first_k + i);
            if (i == 0) Core::template multiply<false>(partial[0], rows, cols);
            else Core::multiply(partial[0], rows, cols);
        });
        Core::commit_batch();
    }

    template <class View, class Weights>
    TILE_DEVICE void finish_batches(G& gemm, const View& a, const Weights& b, int slot) {
        sweep_span<G::repeat_k / G::k_span * G::repeat_m>([&](int batch) {
            const int r = batch % G::repeat_m;
            if (batch > 0) start_batch(gemm, a, b, slot, batch);
            const GroupScales<G> own = scales.of(gemm, slot, r, batch / G::repeat_m * G::k_span);
            Core::template wait<0>();
            pin_partial();
            sweep_span<G::repeat_n>([&](int q) { add(gemm.sums[r][q], partial[0][q], factors(own, q)); });
        });
    }

private:
    TILE_DEVICE void pin_partial() {
        sweep_span<G::repeat_n>([&](int q) { Core::pin(partial[0][q]); });
    }

    // Both products come before the choice, so that all warp tiles share them.
    TILE_DEVICE Factors factors(const GroupScales<G>& of, int q) const {
        Factors each;
        sweep_span<runs>([&](int run) {
            const float row = bit_cast<float>(of.of_rows[run]);
            const float first = row * of.of_weights[0], second = row * of.of_weights[1];
            each.of_run[run] = in_second >> q & 1 ? second : first;
        });
        return each;
    }

    static TILE_DEVICE void add(Sums& sums, const Sums& products, const Factors& by) {
        sweep_span<G::lane_sums>(
            [&](int e) { sums[e] = fma(products[e], by.of_run[e / Core::run], sums[e]); });
    }

    // Scales the warp tile that came `lag` before the one numbered `latest`.
    TILE_DEVICE void add_oldest(G& gemm, int latest) {
        const int tile = (latest + lag * tiles - lag) % tiles;
        Sums& sums = gemm.sums[tile / G::repeat_n][tile % G::repeat_n];
        add(sums, waiting[0].products, waiting[0].factors);
        Core::pin(sums);
        sweep_span<lag - 1>([&](int i) { waiting[i] = waiting[i + 1]; });
    }
};

template <class G>
using Products = select<G::Format::row_group == 0, PlainProducts<G>,
                        select<G::Format::bits == 4, MicroscaledProducts<G>, BlockScaledProducts<G>>>;

}  // namespace tile
