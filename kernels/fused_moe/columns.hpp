// The fp32 values that go with the GEMMs' output columns: the scales of fp8 weights, and biases. Rows of the
// weights are counted through all the experts' matrices.
#pragma once

#include "tile/mma.hpp"

namespace tile::moe {

template <class Format>
inline constexpr bool has_channel_scales = Format::bits == 8 && Format::row_group == 0;

// The scales of the blocks along a row of `width` weights. A block is C::scale_rows high.
template <class C>
TILE_DEVICE const float* block_scales(const float* all, i64 row, int width) {
    using Format = typename C::Weights;
    if constexpr (Format::bits != 8 || Format::row_group == 0) return nullptr;
    else return all + row / C::scale_rows * (width / Format::row_group);
}

// Where a warp tile's columns are among the rows of the weights.
struct TileColumns {
    i64 matrix;
    int height, first;

    // The row of the tile's column `col`. Past the end it is the start of the last `run` rows.
    TILE_DEVICE i64 row(int col, int run) const { return matrix * height + min(first + col, height - run); }
};

// Replaces each of the wave's sums by update(sum, its column's value). columns_of(q) is of the q-th warp
// tile.
template <class G, class ColumnsOf, class Update>
TILE_DEVICE void update_columns(G& gemm, const float* values, ColumnsOf columns_of, Update update) {
    constexpr int run = G::Core::run;
    sweep_span<G::repeat_n>([&](int q) {
        G::for_each_run_of_tile([&](int e, Index at) {
            const auto own = Vector<float, run>::load(values + columns_of(q).row(at.col, run));
            sweep_span<G::repeat_m>([&](int r) {
                sweep_span<run>(
                    [&](int i) { gemm.sums[r][q][e + i] = update(gemm.sums[r][q][e + i], own[i]); });
            });
        });
    });
}

template <class G, class ColumnsOf>
TILE_DEVICE void apply_channel_scales(G& gemm, const float* scales, ColumnsOf columns_of) {
    update_columns(gemm, scales, columns_of, [](float sum, float scale) { return sum * scale; });
}

template <class G, class ColumnsOf>
TILE_DEVICE void add_bias(G& gemm, const float* bias, ColumnsOf columns_of) {
    update_columns(gemm, bias, columns_of, [](float sum, float term) { return sum + term; });
}

}  // namespace tile::moe
