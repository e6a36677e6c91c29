// Reorders 16-bit weights into strips. With r for a row and c for a chunk, one strip is:
//
//   before   r0c0  r0c1  ...          after   r0c0 r1c0 ... r15c0 | r0c1 r1c1 ... r15c1 | ...
//            ...
//            r15c0 r15c1 ...
//
//   offset(n, k) = n / 16 * 16 * K + k / 8 * 128 + n % 16 * 8 + k % 8
//
// Where 32 divides K, this is CK's pre-shuffle for its 16x16x32 warp tile.
#pragma once

#include "tile/tile.hpp"

namespace tile::moe {

// The layout has each expert's gate and then its up half, even where their rows are given by turns.
struct Interleaving {
    i64 interleaved_half;  // the rows of each half, or 0 if they are given in order

    TILE_DEVICE i64 given_row(i64 row) const {
        if (!interleaved_half) return row;
        const i64 half = row / interleaved_half;
        return half / 2 * 2 * interleaved_half + row % interleaved_half * 2 + half % 2;
    }
};

struct ShuffleArguments : Interleaving {
    const u32x4* weights;
    u32x4* shuffled;
    i64 row_chunks;
};

}  // namespace tile::moe

// A block for each strip.
template <class C>
TILE_DEVICE void moe_shuffle(const tile::moe::ShuffleArguments& a) {
    using namespace tile;
    static_assert(C::threads % 16 == 0);
    const u32x4* row = a.weights + a.given_row(block_id() * 16 + thread_id() % 16) * a.row_chunks;
    u32x4* strip = a.shuffled + block_id() * 16 * a.row_chunks;
    for (i64 at = thread_id(); at < 16 * a.row_chunks; at += C::threads)
        store_unit<Cache::keep>(strip + at, load_unit<Cache::keep>(row + at / 16));
}
