// out[t] = sum over slots s of topk_weights[t, s] * w2[e] @ activation(w1[e] @ x[t]), e = topk_ids[t, s].
//
//   fused:  moe_sorting, moe_fused, moe_cast                   y stays in LDS, and atomics sum the slices
//   split:  moe_sorting, moe_gate_up, moe_down, moe_combine    y goes through memory, and nothing is atomic
#include "down.hpp"
#include "finish.hpp"
#include "gate_up.hpp"
#include "shuffle.hpp"
#include "sorting.hpp"

using namespace tile;
using namespace tile::moe;

// Loads this block's tile rows and calls body(expert, slice, lds), unless the block has no tile.
template <class C, int Extent, class Body>
TILE_DEVICE void with_block_tile(const GemmArguments& a, Body body) {
    BlockCoord coord;
    if (!find_block_coord(a, C::block_m, coord)) return;
    auto& lds = Lds<C, Extent>::get();
    const int expert = uniform(a.sorted_expert_ids[coord.tile]);
    lds.tile_rows.template load<C::threads>(a, coord.tile);
    body(expert, int(coord.slice), lds);
}

template <class C>
TILE_DEVICE void moe_fused(const GemmArguments& a) {
    constexpr int y_extent = GateUp<C>::Y::extent;
    with_block_tile<C, tile::max(GateUp<C>::extent, y_extent + DownFromLds<C>::extent)>(
        a, [&](int expert, int slice, auto& lds) {
            const auto y = GateUp<C>::run(a, expert, slice * C::slice, lds.tile_rows.token, lds.operands);
            DownFromLds<C>::run(a, expert, slice * C::slice, y, lds.tile_rows, lds.operands + y_extent);
        });
}

template <class C>
TILE_DEVICE void moe_gate_up(const GemmArguments& a) {
    with_block_tile<C, GateUp<C>::extent>(a, [&](int expert, int slice, auto& lds) {
        const auto y = GateUp<C>::run(a, expert, slice * C::slice, lds.tile_rows.token, lds.operands);
        scatter_rows<C::threads>(y, a.result, lds.tile_rows.pair, a.intermediate / chunk_elements,
                                 slice * y.chunks);
    });
}

template <class C>
TILE_DEVICE void moe_down(const GemmArguments& a) {
    with_block_tile<C, DownFromMemory<C>::extent>(a, [&](int expert, int slice, auto& lds) {
        const auto outputs =
            DownFromMemory<C>::run(a, expert, slice * C::block_n1, lds.tile_rows, lds.operands);
        scatter_rows<C::threads>(outputs, a.result, lds.tile_rows.pair, a.hidden / chunk_elements,
                                 slice * outputs.chunks);
    });
}
