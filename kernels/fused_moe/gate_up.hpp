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
#include "quantize.hpp"

namespace tile::moe {

template <class C>
struct GateUp {
    using T = typename C::T;
    using Format = typename C::Weights;
    using Operand = typename Format::Operand;
    // Warp tiles of the gate and of up alternate, so that one lane holds both values for an element of y.
    static constexpr int parts = C::gate_up ? 2 : 1;
    using G = BlockGemm<WarpGemm<Operand, Operand, float, C::warp_m0, C::warp_k0>,
                        Extents<C::block_m, parts * C::slice, C::block_k0>,
                        Extents<C::warp_per_block_m0, C::warp_per_block_n0, C::warp_per_block_k0>,
                        C::pipeline_depth, Format>;
    using Pipeline = GemmPipeline<G, weight_hint<C>>;
    using Epilogue = GemmEpilogue<G, T, parts>;
    using Y = SwizzledTile<C::block_m, C::slice / chunk_elements>;
    static_assert(G::threads == C::threads);

    // Returns whether this wave holds finished sums.
    static TILE_DEVICE bool multiply(G& gemm, const GemmArguments& a, const ExpertTile& tile, u32x4* lds) {
        constexpr u32 size = G::Core::size;
        const auto gate = expert_matrix<Format>(a.w1, tile.expert * parts, a.intermediate, a.hidden);
        const i64 gate_chunks = a.intermediate * gate.row_chunks;
        const auto strip_of = [&](u32 strip) {
            const u32 warp_tile = strip * strip_rows / size,
                      col = warp_tile / parts * size + strip * strip_rows % size;
            return gate.strip(tile.slice * C::slice + col) + warp_tile % parts * gate_chunks;
        };
        const auto columns_of = [&](int q) {
            const int col = tile.slice * C::slice + Epilogue::first_col(gemm) + q / parts * size;
            return TileColumns{tile.expert * parts + q % parts, gate.height, col};
        };
        const auto scales_of = [&](int q) {
            return block_scales<typename C::Weights, C::scale_rows>(a.weight_scales, columns_of(q).row(0, 1),
                                                                    a.hidden);
        };
        if (!Pipeline::run(gemm, lds, a.rows, a.hidden / G::Core::chunk_elements,
                           [&](int row) { return tile.row(a, row).token; }, strip_of,
                           {a.row_scales, {scales_of(0), scales_of(parts - 1)}}))
            return false;
        if constexpr (has_channel_scales<Format> || C::weight_on_input) {
            WaveRows<G>(a, gemm, tile).multiply(gemm, a, [&](RoutedRow row, float weight) {
                const float scale = has_channel_scales<Format> ? a.row_scales[max(row.token, 0)] : 1.0f;
                return C::weight_on_input ? weight * scale : scale;
            });
        }
        if constexpr (has_channel_scales<Format>)
            apply_channel_scales<G>(gemm.sums, a.weight_scales, columns_of);
        if constexpr (C::bias) add_bias<G>(gemm.sums, a.w1_bias, columns_of);
        return true;
    }

    static TILE_DEVICE float y_of(const GemmArguments& a, const G& gemm, int r, int q, int e) {
        return gated<C>(gemm.sums[r][q * parts][e], gemm.sums[r][q * parts + parts - 1][e], a.limit);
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
            [&](int r, int q, int e) { return y_of(a, gemm, r, q, e); });
    }

    // The same, quantised. The slice must be whole groups of columns.
    static TILE_DEVICE void to_memory_quantized(const GemmArguments& a, const ExpertTile& tile) {
        constexpr int row_threads = power_of_two_in(Y::chunks, wave_size),
                      rows_at_once = C::threads / row_threads;
        constexpr int passes = (C::block_m + rows_at_once - 1) / rows_at_once;
        const auto own_row = [](int pass) {
            return pass * rows_at_once + int(u32(thread_id()) / row_threads);
        };
        const Y y = to_lds(a, tile, block_lds<C, max(Pipeline::extent, Y::extent)>());
        int pairs[passes];
        sweep_span<passes>(
            [&](int pass) { pairs[pass] = tile.row(a, min(own_row(pass), C::block_m - 1)).pair; });
        operand_sync();
        const QuantizedRows<C, Operand> to{a.result, a.result_scales, int(a.intermediate)};
        const int first_chunk = tile.slice * Y::chunks, chunks = min(Y::chunks, to.width / 8 - first_chunk);
        sweep_span<passes>([&](int pass) {
            const bool stored = own_row(pass) < C::block_m && pairs[pass] >= 0;
            if (!ballot(stored)) return;
            quantize_row<C, Operand, row_threads, Y::chunks / row_threads>(
                chunks,
                [&](int chunk) {
                    return Vector<T, 8>::load(
                        reinterpret_cast<const T*>(y.at(min(own_row(pass), C::block_m - 1), chunk)));
                },
                [&](int chunk, const auto& codes, const auto& group) {
                    if (stored) to.store(pairs[pass], first_chunk + chunk, codes, group);
                });
        });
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
                const float value = y_of(a, gemm, r, q, e);
                return q * G::Core::size + G::Core::position(e).col < cols_left ? value : 0.0f;
            });
        });
        return y;
    }
};

}  // namespace tile::moe
