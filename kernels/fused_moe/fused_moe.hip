// out[t] = sum over slots s of topk_weights[t, s] * w2[e] @ activation(w1[e] @ x[t]), e = topk_ids[t, s].
//
//   fused:   moe_sorting, moe_fused, moe_cast                   y stays in LDS, and atomics sum the slices
//   split:   moe_sorting, moe_gate_up, moe_down, moe_combine    y goes through memory, and nothing is atomic
//   direct:  moe_direct_gate_up, moe_direct_down                each pair on its own, with no sorting
#include "direct.hpp"
#include "down.hpp"
#include "finish.hpp"
#include "gate_up.hpp"
#include "shuffle.hpp"
#include "sorting.hpp"

using namespace tile;
using namespace tile::moe;

template <class C>
TILE_DEVICE void moe_fused(const GemmArguments& a) {
    constexpr int y_extent = GateUp<C>::Y::extent;
    u32x4* lds = block_lds<C, tile::max(GateUp<C>::Pipeline::extent, y_extent + DownFromLds<C>::extent)>();
    ExpertTile found;
    if (find_tile(a, C::block_m, found))
        DownFromLds<C>::run(a, found, GateUp<C>::to_lds(a, found, lds), lds + y_extent);
}

template <class C>
TILE_DEVICE void moe_gate_up(const GemmArguments& a) {
    ExpertTile found;
    if (find_tile(a, C::block_m, found)) GateUp<C>::to_memory(a, found);
}

template <class C>
TILE_DEVICE void moe_down(const GemmArguments& a) {
    ExpertTile found;
    if (find_tile(a, C::block_m, found)) DownFromMemory<C>::run(a, found);
}
