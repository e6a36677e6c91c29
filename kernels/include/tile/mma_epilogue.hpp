// The epilogue of a block GEMM: narrows the sums, and stores them as whole chunks of rows.
//
// A lane's runs are shorter than a chunk, so they pass through LDS. Each wave has its own part, one warp tile
// high, so the epilogue needs no barrier and less LDS than the pipeline.
#pragma once

#include "tile/mma_tile.hpp"

namespace tile {

// The results are of type T. Each warp tile of them comes from Parts adjacent warp tiles of sums.
// value_of(r, q, e) is the result in warp tile (r, q) at the position of the sums' element e.
template <class G, class T, int Parts = 1>
struct GemmEpilogue {
    using Core = typename G::Core;
    static constexpr int repeat_n = G::repeat_n / Parts, per_chunk = sizeof(u32x4) / sizeof(T);
    using WaveTile = SwizzledTile<Core::size, repeat_n * Core::size / per_chunk>;
    // The chunks of LDS that `store` needs.
    static constexpr int extent = G::result_waves * WaveTile::extent;
    static_assert(G::repeat_n % Parts == 0);

    // This wave's first column of the block's results.
    static TILE_DEVICE int first_col(const G& gemm) { return u32(gemm.first_col(0)) / Parts; }

    // Writes this wave's r-th row of warp tiles to a tile in LDS, starting at `corner`.
    template <class View, class ValueOf>
    static TILE_DEVICE void to_lds(const View& lds, Index corner, int r, ValueOf value_of) {
        // A run of wide results may span two chunks, which are not adjacent in LDS.
        constexpr int width = min(Core::run, per_chunk);
        sweep_span<G::lane_sums / width>([&](int part) {
            const Index at = Core::position(part * width);
            sweep_span<repeat_n>([&](int q) {
                Vector<float, width> values;
                sweep_span<width>([&](int i) { values.set(i, value_of(r, q, part * width + i)); });
                const u32 col = corner.col + q * Core::size + at.col;
                narrow<T>(values).store(reinterpret_cast<T*>(lds.at(corner.row + at.row, col / per_chunk)) +
                                        col % per_chunk);
            });
        });
    }

    // Stores this wave's results in a matrix `width` columns wide, where the block's start at `block_col`.
    // row_of(r, i) is the matrix's row for row i of the r-th warp tile, or negative to skip it. All lanes
    // call row_of together, so it may shuffle.
    template <class RowOf, class ValueOf>
    static TILE_DEVICE void store(const G& gemm, u32x4* lds, T* matrix, int width, int block_col,
                                  RowOf row_of, ValueOf value_of) {
        constexpr int across = power_of_two_in(WaveTile::chunks, wave_size), down = wave_size / across;
        const WaveTile own{lds + gemm.wave * WaveTile::extent};
        const u32 lane = u32(thread_id()) % wave_size;
        const int row_chunks = u32(width) / per_chunk,
                  first_chunk = u32(block_col + first_col(gemm)) / per_chunk;
        sweep_span<G::repeat_m>([&](int r) {
            to_lds(own, {0, 0}, r, value_of);
            wave_sync();
            sweep_span<(Core::size + down - 1) / down>([&](int pass) {
                const u32 tile_row = pass * down + lane / across;
                const i64 row = row_of(r, tile_row % Core::size);
                sweep_span<WaveTile::chunks / across>([&](int q) {
                    const int chunk = q * across + lane % across;
                    const u32x4 value = load_unit<Cache::keep>(own.at(tile_row % Core::size, chunk));
                    if (row >= 0 && tile_row < Core::size && first_chunk + chunk < row_chunks)
                        store_unit<Cache::keep>(
                            reinterpret_cast<u32x4*>(matrix) + row * row_chunks + first_chunk + chunk, value);
                });
            });
            wave_sync();
        });
    }
};

}  // namespace tile
