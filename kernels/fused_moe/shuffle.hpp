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

struct ShuffleArguments {
    const u32x4* weights;
    u32x4* shuffled;
    i64 row_chunks;
};

}  // namespace tile::moe

// A block for each strip.
template <class C>
TILE_DEVICE void moe_shuffle(const tile::moe::ShuffleArguments& a) {
    using namespace tile;
    const i64 strip = block_id() * 16 * a.row_chunks;
    for (i64 at = thread_id(); at < 16 * a.row_chunks; at += C::threads)
        store_unit<Cache::keep>(a.shuffled + strip + at,
                                load_unit<Cache::keep>(a.weights + strip + at % 16 * a.row_chunks + at / 16));
}
