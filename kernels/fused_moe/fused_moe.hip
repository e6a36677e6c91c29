// out[t] = sum over slots s of topk_weights[t, s] * w2[e] @ activation(w1[e] @ x[t]), e = topk_ids[t, s].
// With C::bias each GEMM adds one, and with C::weight_on_input the weight multiplies x[t] instead.
//
//   fused:   moe_sorting, moe_fused, moe_cast                   y stays in LDS, and atomics sum the slices
//   split:   moe_sorting, moe_gate_up, moe_down, moe_combine    y goes through memory, and nothing is atomic
//   direct:  moe_direct_gate_up, moe_direct_down                each pair on its own, with no sorting
//
// Where a format quantises the activations, `split` begins with moe_sort_and_quantize instead. y is quantised
// by moe_gate_up if a slice is whole groups, and otherwise by moe_quantize.
#include "direct_quantized.hpp"
#include "down.hpp"
#include "finish.hpp"
#include "gate_up.hpp"
#include "sorting.hpp"
#include "tile/weight_layout.hpp"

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
    if (!find_tile(a, C::block_m, found)) return;
    if constexpr (C::code_bits < 16) GateUp<C>::to_memory_quantized(a, found);
    else GateUp<C>::to_memory(a, found);
}

template <class C>
TILE_DEVICE void moe_quantize(const QuantizeArguments& a) {
    quantize_rows<C>(a, block_id());
}

struct SortAndQuantizeArguments : SortingArguments, QuantizeArguments {};

// Neither job needs the other's results, so they share a launch.
template <class C>
TILE_DEVICE void moe_sort_and_quantize(const SortAndQuantizeArguments& a) {
    if (block_id() < a.sorting_blocks) Sorting<C>::sort(a, u32(block_id()));
    else quantize_rows<C>(a, block_id() - a.sorting_blocks);
}

template <class C>
TILE_DEVICE void moe_down(const GemmArguments& a) {
    ExpertTile found;
    if (find_tile(a, C::block_m, found)) DownFromMemory<C>::run(a, found);
}
