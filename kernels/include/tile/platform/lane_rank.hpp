// Counts the lower-numbered lanes that voted in a ballot.
#pragma once

#include "tile/platform.hpp"

namespace tile {

TILE_DEVICE u32 votes_of_lower_lanes(u64 votes) {
#if defined(TILE_AMD) && !defined(TILE_HOST)
    const u32 low = __builtin_amdgcn_mbcnt_lo(u32(votes), 0);
    return wave_size == 64 ? __builtin_amdgcn_mbcnt_hi(u32(votes >> 32), low) : low;
#else
    return popcount(votes & ((1ull << lane_id()) - 1));
#endif
}

}  // namespace tile
