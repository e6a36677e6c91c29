// How a block's rows of A get from global memory to LDS, several steps ahead of their use.
//
// The feed has G::depth slots, and needs `extent` chunks of LDS. Where copies are asynchronous, the slots are
// in LDS. Elsewhere they are registers, and rows go to LDS just before their step.
#pragma once

#include "tile/mma_weight_feed.hpp"

namespace tile {

// Divides the chunks of a tile's rows among a block's threads. Neighbouring threads get neighbouring chunks.
template <int Rows, int Chunks, int Threads>
struct RowPartition {
    static constexpr int across = power_of_two_in(Chunks, 32), down = Threads / across;
    static constexpr int rows = (Rows + down - 1) / down, chunks = Chunks / across;
    // Its elements are whole chunks, and it may have more rows than the tile.
    using D = Distribution<down, across, rows, chunks, 1>;

    static TILE_DEVICE int row(int r) { return D::tile_row(r); }
    static TILE_DEVICE int chunk(int q) { return D::tile_col(q); }
    static TILE_DEVICE bool inside(int r) { return (r + 1) * down <= Rows || row(r) < Rows; }
    // Wraps a row past the tile's end, so that the thread repeats another's work instead of branching.
    static TILE_DEVICE int row_or_repeat(int r) { return inside(r) ? row(r) : u32(row(r)) % Rows; }
};

// Operand A: rows gathered from a row-major matrix.
template <class G>
struct RowFeed {
    using View = SwizzledTile<G::block_m, G::chunks>;
    using Partition = RowPartition<G::block_m, G::chunks, G::threads>;
    static constexpr int extent = (has_async_copy ? G::depth : 2) * View::extent;

    u32x4* lds;
    int row_chunks;
    GatherWindow<const u32x4, typename Partition::D> source;
    // For asynchronous copies: how many chunks each row has from this thread's first, or 0 to skip the row.
    int chunks_left[Partition::rows];
    u32x4 registers[has_async_copy ? 1 : G::depth][Partition::rows * Partition::chunks];

    // row_of(i) is the matrix's row for row i of the tile. If it is negative, row i may hold any values.
    template <class RowOf>
    TILE_DEVICE RowFeed(u32x4* lds, const void* matrix, int row_chunks, RowOf row_of)
        : lds(lds), row_chunks(row_chunks) {
        source = gather_window<typename Partition::D>([&](int r) {
            const i64 row = row_of(Partition::row_or_repeat(r));
            const u32x4* start = static_cast<const u32x4*>(matrix) + (row >= 0 ? row : 0) * row_chunks;
            if constexpr (!has_async_copy) return start;
            chunks_left[r] = opaque(row >= 0 ? row_chunks - Partition::chunk(0) : 0);
            return start + Partition::chunk(0);
        });
    }

    TILE_DEVICE View view(int step, int slot) const {
        return {lds + (has_async_copy ? slot : step & 1) * View::extent};
    }

    // A thread moves this many chunks a step. The functions that take `i` move one of them.
    static constexpr int own_chunks = Partition::rows * Partition::chunks;

    TILE_DEVICE void fetch_chunk(int step, int slot, int i) {
        const int r = i % Partition::rows, q = i / Partition::rows;
        const int chunk = step * G::chunks + Partition::chunk(q);
        if constexpr (!has_async_copy) {
            // Clamps to the last chunk, since a branch would make the compiler wait for all earlier loads.
            registers[slot][i] =
                load_unit<Cache::keep>(source.start[r] + min(u32(chunk), u32(row_chunks - 1)));
        } else if (Partition::inside(r)) {
            // The waves that multiply also issue these, so all that depends on the thread is kept apart from
            // the step and from the constants. The swizzle repeats after eight rows.
            const int down = r * Partition::down, across = q * Partition::across;
            u32x4* own = view(step, slot).base +
                         opaque(View::offset(0, Partition::chunk(0), Partition::row(0) + down % 8, 0));
            copy_async<Cache::keep>(own + View::offset(down / 8 * 8, across, 0, 0),
                                    source.start[r] + u32(step) * G::chunks + across,
                                    step * G::chunks + across < chunks_left[r]);
        }
    }

    TILE_DEVICE void store_chunk(const View& to, int slot, int i) const {
        const int r = i % Partition::rows, q = i / Partition::rows;
        const u32 chunk = chunk_in_lds<G::Format::ratio, G::Core::chunks>(Partition::chunk(q));
        store_unit<Cache::keep>(to.at(Partition::row_or_repeat(r), chunk), registers[slot][i]);
    }

    TILE_DEVICE void fetch(int step, int slot) {
        sweep_span<own_chunks>([&](int i) { fetch_chunk(step, slot, i); });
    }

    // Zeroes the registers of a slot that lie past the end of K.
    TILE_DEVICE void clear_past_k(int step, int slot) {
        sweep_span<own_chunks>([&](int i) {
            const u32 within_k =
                step * G::chunks + Partition::chunk(i / Partition::rows) < row_chunks ? ~0u : 0u;
            sweep_span<4>([&](int w) { registers[slot][i].word[w] &= within_k; });
        });
    }

    // Moves a slot from registers to LDS, with zeros past the end of K.
    TILE_DEVICE void store_to_lds(int step, int slot) {
        clear_past_k(step, slot);
        sweep_span<own_chunks>([&](int i) { store_chunk(view(step, slot), slot, i); });
    }

    // The name of release 0.1.0, which users' kernels may have.
    TILE_DEVICE void land(int step, int slot) { store_to_lds(step, slot); }
};

}  // namespace tile
