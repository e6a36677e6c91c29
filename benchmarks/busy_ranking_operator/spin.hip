// Copies x to y, after a chain of `turns` multiplications that each wait for the one before.
#include "tile/tile.hpp"

using namespace tile;

struct Arguments {
    const float* x;
    float* y;
    i64 turns;
};

template <class C>
TILE_DEVICE void spin(const Arguments& a) {
    if (thread_id() != 0) return;
    volatile u64 kept = 1;
    u64 hash = kept;
    for (i64 i = 0; i < a.turns; ++i) hash = (hash ^ (hash >> 7)) * 0x9E3779B97F4A7C15ull;
    kept = hash;
    a.y[0] = a.x[0];
}
