// What the entry points of CK's kernels share.
#pragma once

#include "ck_tile/core.hpp"
#include "tile/entry.hpp"

// Use CK's launch bounds, which set only a maximum block size. Register allocation depends on that.
#undef TILE_GLOBAL
#define TILE_GLOBAL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks)

namespace cktune {

using tile::i64;

// Every implementation refuses a problem whose sizes would not fit.
TILE_DEVICE ck_tile::index_t index(i64 value) { return static_cast<ck_tile::index_t>(value); }

}  // namespace cktune
