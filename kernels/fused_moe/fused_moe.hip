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

// body(expert, slice, lds), unless the routing leaves this block without a tile.
template <class C, int Extent, class Body>
TILE_DEVICE void on_own_tile(const GemmArguments& a, Body body) {
    Place place;
    if (!find_place(a, C::block_m, place)) return;
    auto& lds = Lds<C, Extent>::get();
    const int expert = uniform(a.sorted_expert_ids[place.tile]);
    lds.roster.template load<C::threads>(a, place.tile);
    body(expert, int(place.slice), lds);
}

template <class C>
TILE_DEVICE void moe_fused(const GemmArguments& a) {
    constexpr int y_extent = GateUp<C>::Y::extent;
    on_own_tile<C, tile::max(GateUp<C>::extent, y_extent + DownFromLds<C>::extent)>(
        a, [&](int expert, int slice, auto& lds) {
            const auto y = GateUp<C>::run(a, expert, slice * C::slice, lds.roster.token, lds.operands);
            DownFromLds<C>::run(a, expert, slice * C::slice, y, lds.roster, lds.operands + y_extent);
        });
}

template <class C>
TILE_DEVICE void moe_gate_up(const GemmArguments& a) {
    on_own_tile<C, GateUp<C>::extent>(a, [&](int expert, int slice, auto& lds) {
        const auto y = GateUp<C>::run(a, expert, slice * C::slice, lds.roster.token, lds.operands);
        scatter_rows<C::threads>(y, a.result, lds.roster.pair, a.intermediate / piece_elements,
                                 slice * y.pieces);
    });
}

template <class C>
TILE_DEVICE void moe_down(const GemmArguments& a) {
    on_own_tile<C, DownFromMemory<C>::extent>(a, [&](int expert, int slice, auto& lds) {
        const auto shares = DownFromMemory<C>::run(a, expert, slice * C::block_n1, lds.roster, lds.operands);
        scatter_rows<C::threads>(shares, a.result, lds.roster.pair, a.hidden / piece_elements,
                                 slice * shares.pieces);
    });
}
