// GEMM 0: y = activation(gate) * up, for a tile of rows and a slice of the intermediate columns.
//
//               hidden          2 * slice, in warp tiles          slice
//             +--------+      +------+----+------+----+         +---+---+
//     block_m |   x    |  ->  | gate | up | gate | up |   ->    | y | y |   in LDS
//             +--------+      +------+----+------+----+         +---+---+
//
// Without C::gate_up there are no tiles of up, and y = activation(gate).
#pragma once

#include "expert_tile.hpp"

namespace tile::moe {

template <class C>
struct GateUp {
    // Warp tiles of the gate and of up alternate, so that one lane holds both values for an element of y.
    static constexpr int parts = C::gate_up ? 2 : 1;
    using G = BlockGemm<
        Mma<typename C::T, C::warp_m0, C::warp_k0>, Extents<C::block_m, parts * C::slice, C::block_k0>,
        Extents<C::warp_per_block_m0, C::warp_per_block_n0, C::warp_per_block_k0>, C::pipeline_depth>;
    using Y = SwizzledTile<C::block_m, C::slice / chunk_elements>;
    static constexpr int extent = max(Projection<C, G>::extent, Y::extent);
    static_assert(G::repeat_n % parts == 0 && G::threads == C::threads);

    static TILE_DEVICE float activate(float z) {
        const float slope = C::gelu ? 2 * (0.797885f + 0.035677f * z * z) : 1.0f;
        return z * fast_rcp(1.0f + fast_exp2(-log2_e * slope * z));
    }

    // Leaves y at the start of `lds`, with zeros past the last column. No barrier follows.
    static TILE_DEVICE Y run(const GemmArguments& a, i64 expert, int first_col, const i32* tokens,
                             u32x4* lds) {
        constexpr u32 size = G::Core::size;
        const Matrix gate = Matrix::of(a.w1, expert * parts, a.intermediate, a.hidden);
        const i64 gate_chunks = a.intermediate * gate.row_chunks;
        const auto strip_of = [&](u32 strip) {
            const u32 tile = strip * strip_rows / size, col = tile / parts * size + strip * strip_rows % size;
            return gate.strip(first_col + col) + tile % parts * gate_chunks;
        };
        G gemm;
        const Y y{lds};
        if (!Projection<C, G>::run(gemm, lds, a.rows, tokens, gate.row_chunks, strip_of)) return y;
        gemm.for_each_run([&](int r, int e, int row, int tile_col) {
            sweep_span<G::repeat_n / parts>([&](int q) {
                const int col = u32(gemm.first_col(q * parts)) / parts + tile_col;
                store_run<typename C::T, G::Core::run>(y, row, col, [&](int i) {
                    const float up = C::gate_up ? gemm.sums[r][q * parts + parts - 1][e + i] : 1.0f;
                    const float value = activate(gemm.sums[r][q * parts][e + i]) * up;
                    return col < gate.height - first_col ? value : 0.0f;
                });
            });
        });
        return y;
    }
};

}  // namespace tile::moe
