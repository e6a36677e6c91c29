// A block's tile of a matrix product: which wave computes which part, and the sums that each lane holds.
#pragma once

#include "tile/mma_views.hpp"
#include "tile/platform/matrix.hpp"

namespace tile {

template <int M, int N, int K>
struct Extents {
    static constexpr int m = M, n = N, k = K;
};

// The waves' warp tiles are interleaved along M and K. Along N each wave has consecutive columns, as wgmma
// needs. A wave numbers its own warp tiles r along M, q along N and k along K, where it takes KSpan at a
// time.
template <class WarpTile, class Block, class Waves, int KSpan = 1>
struct GemmTile {
    using Core = WarpTile;
    using Sum = typename Core::Sum;
    using Sums = typename Core::Sums;
    static constexpr int block_m = Block::m, block_n = Block::n, chunks = Block::k / Core::chunk_elements;
    static constexpr int waves = Waves::m * Waves::n * Waves::k, threads = waves * wave_size;
    // The waves that hold sums once those that split K are added together.
    static constexpr int result_waves = Waves::m * Waves::n, waves_m = Waves::m;
    static constexpr int repeat_m = block_m / (Waves::m * Core::size);
    static constexpr int repeat_n = block_n / (Waves::n * Core::size);
    static constexpr int repeat_k = chunks / (Waves::k * Core::chunks), lane_sums = sizeof(Sums) / 4;
    static constexpr int k_span = KSpan;
    // The chunks of LDS that reduce_split_k needs.
    static constexpr int split_k_extent = (Waves::k - 1) * block_m * block_n / 4;
    static_assert(repeat_m * Waves::m * Core::size == block_m &&
                      repeat_n * Waves::n * Core::size == block_n &&
                      repeat_k * Waves::k * Core::chunks * Core::chunk_elements == Block::k &&
                      repeat_k % KSpan == 0,
                  "warp tiles must fill the block tile");
    static_assert(!Core::is_async || Waves::m % 4 == 0);

    const int wave = uniform_wave_id();
    Sums sums[repeat_m][repeat_n] = {};

    TILE_DEVICE int wave_k() const { return Waves::k == 1 ? 0 : u32(wave) / result_waves; }
    TILE_DEVICE int first_row(int r) const { return (r * Waves::m + u32(wave) % Waves::m) * Core::size; }
    // The first row of the waves that must multiply together: four for wgmma, and otherwise this one.
    TILE_DEVICE int first_row_of_group() const { return Core::is_async ? first_row(0) & ~63 : first_row(0); }
    TILE_DEVICE int first_col(int q) const {
        return (u32(wave) / Waves::m % Waves::n * repeat_n + q) * Core::size;
    }
    TILE_DEVICE int first_chunk(int k) const {
        return ((k / KSpan * Waves::k + wave_k()) * KSpan + k % KSpan) * Core::chunks;
    }

    // Calls body(r, q) for each of this wave's warp tiles.
    template <class Body>
    TILE_DEVICE void for_each_tile(Body body) const {
        sweep_span<repeat_m>([&](int r) { sweep_span<repeat_n>([&](int q) { body(r, q); }); });
    }

    // Calls body(r, e, row, col) for each run. In warp tile q, the run is the Core::run sums that start at
    // sums[r][q][e]. `row` is its row in the block's tile, and `col` its column within the warp tile.
    template <class Body>
    TILE_DEVICE void for_each_run(Body body) const {
        sweep_span<repeat_m>([&](int r) {
            for_each_run_of_tile([&](int e, Index at) { body(r, e, first_row(r) + at.row, at.col); });
        });
    }

    // Calls body(e, position) for each of this lane's runs in one warp tile.
    template <class Body>
    static TILE_DEVICE void for_each_run_of_tile(Body body) {
        sweep_span<lane_sums / Core::run>(
            [&](int run) { body(run * Core::run, Core::position(run * Core::run)); });
    }

    TILE_DEVICE void clear() {
        for_each_tile([&](int r, int q) { sums[r][q] = Sums{}; });
    }

    // Multiplies one K step. Call `finish` before reading the sums.
    template <class View, class Weights>
    TILE_DEVICE void multiply(const View& a, const Weights& b, int slot) {
        if constexpr (Core::is_async) {
            pin_sums();
            Core::begin_batch();
        }
        sweep_span<repeat_k>([&](int k) {
            typename Core::Operand rows[repeat_m];
            sweep_span<repeat_m>([&](int r) { rows[r] = Core::load_a(a, first_row(r), first_chunk(k)); });
            sweep_span<Core::is_async ? 1 : repeat_n>([&](int q) {
                const auto cols = b.operand(*this, slot, q, k);
                sweep_span<repeat_m>([&](int r) {
                    if constexpr (Core::is_async) Core::multiply(sums[r], rows[r], cols);
                    else Core::multiply(sums[r][q], rows[r], cols);
                });
            });
        });
        if constexpr (Core::is_async) Core::commit_batch();
    }

    TILE_DEVICE void finish() {
        if constexpr (Core::is_async) {
            Core::template wait<0>();
            pin_sums();
        }
    }

    // A barrier. After it, any wave may multiply operands that other waves wrote to LDS before it.
    static TILE_DEVICE void share_operands() {
        if constexpr (Core::is_async) Core::fence_operands();
        operand_sync();
    }

    // Adds together the sums of the waves that split K, and returns whether this wave holds the totals. The
    // whole block must call it, and may then reuse all of the pipeline's LDS.
    TILE_DEVICE bool reduce_split_k(u32x4* scratch) {
        operand_sync();
        if constexpr (Waves::k > 1) {
            constexpr int group = threads / Waves::k;
            const auto for_each_sum = [&](int part, auto body) {
                Sum* own =
                    reinterpret_cast<Sum*>(scratch) + (part - 1) * block_m * block_n + thread_id() % group;
                for_each_tile([&](int r, int q) {
                    sweep_span<lane_sums>([&](int e) {
                        body(sums[r][q], e, own[((r * repeat_n + q) * lane_sums + e) * group]);
                    });
                });
            };
            if (wave_k() > 0) for_each_sum(wave_k(), [](Sums& tile, int e, Sum& lds) { lds = tile[e]; });
            operand_sync();
            for (int part = 1; part < Waves::k && wave_k() == 0; ++part)
                for_each_sum(part, [](Sums& tile, int e, Sum& lds) { tile[e] += lds; });
            operand_sync();
        }
        return wave_k() == 0;
    }

private:
    TILE_DEVICE void pin_sums() {
        for_each_tile([&](int r, int q) { Core::pin(sums[r][q]); });
    }
};

}  // namespace tile
