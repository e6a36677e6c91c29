// GEMM 0: y = activation(gate) * up, for a tile of rows and a slice of the intermediate columns.
//
//               hidden          2 * slice, in warp tiles          slice
//             +--------+      +------+----+------+----+         +---+---+
//     block_m |   x    |  ->  | gate | up | gate | up |   ->    | y | y |
//             +--------+      +------+----+------+----+         +---+---+
//
// Without C::gate_up there are no tiles of up, and y = activation(gate).
#pragma once

#include "activation.hpp"
#include "expert_tile.hpp"

namespace tile::moe {

template <class C>
struct GateUp {
    using T = typename C::T;
    // Warp tiles of the gate and of up alternate, so that one lane holds both values for an element of y.
    static constexpr int parts = C::gate_up ? 2 : 1;
    using G = BlockGemm<
        WarpGemm<T, T, float, C::warp_m0, C::warp_k0>, Extents<C::block_m, parts * C::slice, C::block_k0>,
        Extents<C::warp_per_block_m0, C::warp_per_block_n0, C::warp_per_block_k0>, C::pipeline_depth>;
    using Pipeline = GemmPipeline<G, weight_hint<C>>;
    using Epilogue = GemmEpilogue<G, T, parts>;
    using Y = SwizzledTile<C::block_m, C::slice / chunk_elements>;
    static_assert(G::threads == C::threads);

    // Returns whether this wave holds finished sums.
    static TILE_DEVICE bool multiply(G& gemm, const GemmArguments& a, const ExpertTile& tile, u32x4* lds) {
        constexpr u32 size = G::Core::size;
        const auto gate =
            ShuffledMatrix::of(a.w1, tile.expert * parts, a.intermediate, a.hidden / chunk_elements);
        const i64 gate_chunks = a.intermediate * gate.row_chunks;
        const auto strip_of = [&](u32 strip) {
            const u32 warp_tile = strip * strip_rows / size,
                      col = warp_tile / parts * size + strip * strip_rows % size;
            return gate.strip(tile.slice * C::slice + col) + warp_tile % parts * gate_chunks;
        };
        return Pipeline::run(
            gemm, lds, a.rows, gate.row_chunks, [&](int row) { return tile.row(a, row).token; }, strip_of);
    }

    static TILE_DEVICE float y_of(const G& gemm, int r, int q, int e) {
        return gated<C>(gemm.sums[r][q * parts][e], gemm.sums[r][q * parts + parts - 1][e]);
    }

    // Stores a row of y for each pair.
    static TILE_DEVICE void to_memory(const GemmArguments& a, const ExpertTile& tile) {
        u32x4* lds = block_lds<C, max(Pipeline::extent, Epilogue::extent)>();
        G gemm;
        if (!multiply(gemm, a, tile, lds)) return;
        const WaveRows<G> rows(a, gemm, tile);
        Epilogue::store(
            gemm, lds, static_cast<T*>(a.result), int(a.intermediate), tile.slice * C::slice,
            [&](int r, int row) { return rows.routed(a, r, row).pair; },
            [&](int r, int q, int e) { return y_of(gemm, r, q, e); });
    }

    // Leaves y at the start of `lds`, with zeros past the last column. No barrier follows.
    static TILE_DEVICE Y to_lds(const GemmArguments& a, const ExpertTile& tile, u32x4* lds) {
        G gemm;
        const Y y{lds};
        if (!multiply(gemm, a, tile, lds)) return y;
        const int first_col = Epilogue::first_col(gemm);
        const int cols_left = int(a.intermediate) - tile.slice * C::slice - first_col;
        sweep_span<G::repeat_m>([&](int r) {
            Epilogue::to_lds(y, {gemm.first_row(r), first_col}, r, [&](int r, int q, int e) {
                const float value = y_of(gemm, r, q, e);
                return q * G::Core::size + G::Core::position(e).col < cols_left ? value : 0.0f;
            });
        });
        return y;
    }
};

}  // namespace tile::moe
