// Which tile of a product's rows, and which slice of its columns, each block of the grid takes.
//
//              slice 0   slice 1   slice 2
//            +---------+---------+---------+
//   tile 0   | block 0 | block 2 | block 4 |
//   tile 1   | block 1 | block 3 | block 5 |   numbered here for group_m = 2 and one chiplet
//            +---------+---------+---------+
//   tile 2   | block 6 | block 7 | block 8 |
//            +---------+---------+---------+
#pragma once

#include "tile/tile.hpp"

namespace tile {

// Consecutive ids cover group_m tiles of one slice before the next slice, so that concurrent blocks reuse
// both rows and weights. The GPU assigns blocks round-robin to chiplets, which have separate caches, so the
// ids are remapped to give each chiplet one contiguous range.
struct BlockOrder {
    i64 slices, group_m, chiplets;

    // Returns false if this block has no work. The grid is a multiple of the chiplets.
    TILE_DEVICE bool find(u32 tiles, u32& tile, u32& slice) const {
        const u32 blocks = tiles * u32(slices), per_chiplet = (blocks + u32(chiplets) - 1) / u32(chiplets);
        const u32 on_chiplet = u32(block_id()) / u32(chiplets);
        const u32 id = u32(block_id()) % u32(chiplets) * per_chiplet + on_chiplet;
        if (on_chiplet >= per_chiplet || id >= blocks) return false;
        const u32 height = min(u32(group_m), tiles), first = id / (height * u32(slices)) * height;
        const u32 within = id - first * u32(slices), group_height = min(height, tiles - first);
        tile = first + within % group_height;
        slice = within / group_height;
        return true;
    }
};

}  // namespace tile
