// Where the GEMMs find the fp32 scales of fp8 weights. Rows are counted through all the experts' matrices.
#pragma once

#include "tile/mma.hpp"

namespace tile::moe {

template <class Format>
inline constexpr bool has_channel_scales = Format::bits == 8 && Format::row_group == 0;

// The scales of the blocks along a row of `width` weights.
template <class Format>
TILE_DEVICE const float* block_scales(const float* all, i64 row, int width) {
    if constexpr (Format::bits != 8 || Format::row_group == 0) return nullptr;
    else return all + row / Format::row_group * (width / Format::row_group);
}

// Multiplies each of the wave's sums by the scale of its column. first_row_of(q) is the row of the weights at
// which the q-th warp tile starts.
template <class G, class FirstRowOf>
TILE_DEVICE void apply_channel_scales(G& gemm, const float* all, FirstRowOf first_row_of) {
    sweep_span<G::repeat_n>([&](int q) {
        G::for_each_run_of_tile([&](int e, Index at) {
            const auto scales = Vector<float, G::Core::run>::load(all + first_row_of(q) + at.col);
            sweep_span<G::repeat_m>([&](int r) {
                sweep_span<G::Core::run>([&](int i) { gemm.sums[r][q][e + i] *= scales[i]; });
            });
        });
    });
}

}  // namespace tile::moe
