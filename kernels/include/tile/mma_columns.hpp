// The fp32 values that go with a block GEMM's output columns: the scales of 8-bit weights, and biases. Rows
// of the weights are counted through all the matrices that lie end to end.
#pragma once

#include "tile/sweep.hpp"

namespace tile {

template <class Format>
inline constexpr bool has_channel_scales = Format::bits == 8 && Format::row_group == 0;

// The scales of the blocks along a row of `width` weights. A block is Rows high.
template <class Format, int Rows>
TILE_DEVICE const float* block_scales(const float* all, i64 row, int width) {
    if constexpr (Format::bits != 8 || Format::row_group == 0) return nullptr;
    else return all + row / Rows * (width / Format::row_group);
}

// Where a warp tile's columns are among the rows of the weights.
struct TileColumns {
    i64 matrix;
    int height, first;

    // The row of the tile's column `col`. Past the end it is the start of the last `run` rows.
    TILE_DEVICE i64 row(int col, int run) const { return matrix * height + min(first + col, height - run); }
};

// Replaces each of a wave's fp32 sums, which are shaped as G's, by update(sum, its column's value).
// columns_of(q) gives the TileColumns of the q-th warp tile.
template <class G, class Sums, class ColumnsOf, class Update>
TILE_DEVICE void update_columns(Sums& sums, const float* values, ColumnsOf columns_of, Update update) {
    constexpr int run = G::Core::run;
    sweep_span<G::repeat_n>([&](int q) {
        G::for_each_run_of_tile([&](int e, Index at) {
            const auto own = Vector<float, run>::load(values + columns_of(q).row(at.col, run));
            sweep_span<G::repeat_m>([&](int r) {
                sweep_span<run>([&](int i) { sums[r][q][e + i] = update(sums[r][q][e + i], own[i]); });
            });
        });
    });
}

template <class G, class Sums, class ColumnsOf>
TILE_DEVICE void apply_channel_scales(Sums& sums, const float* scales, ColumnsOf columns_of) {
    update_columns<G>(sums, scales, columns_of, [](float sum, float scale) { return sum * scale; });
}

template <class G, class Sums, class ColumnsOf>
TILE_DEVICE void add_bias(Sums& sums, const float* bias, ColumnsOf columns_of) {
    update_columns<G>(sums, bias, columns_of, [](float sum, float term) { return sum + term; });
}

}  // namespace tile
