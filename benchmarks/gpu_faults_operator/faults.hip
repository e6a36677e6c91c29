// Copies x to y, after an illegal access, a long spin or a race in LDS if asked.
#include "tile/tile.hpp"

using namespace tile;

// The spin goes by a clock, so that it ends in time on any chip even if nobody kills it.
#if defined(TILE_HOST)
extern "C" long time(long*);
TILE_DEVICE i64 milliseconds() { return time(nullptr) * 1000; }
#elif defined(TILE_NVIDIA)
TILE_DEVICE i64 milliseconds() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds / 1000000;
}
#else
TILE_DEVICE i64 milliseconds() { return __builtin_readsteadycounter() / 100000; }
#endif

struct Arguments {
    const float* x;
    float* y;
    i64 n, illegal_address, spin_ms, races;
};

template <class C>
TILE_DEVICE void faults(const Arguments& a) {
    if (thread_id() == 0) {
        if (a.illegal_address) *reinterpret_cast<volatile int*>(a.illegal_address) = 1;
        if (a.spin_ms) {
            for (const i64 start = milliseconds(); milliseconds() - start < a.spin_ms;) {}
        }
    }
    if (a.races) *static_cast<volatile int*>(&shared<int>()) = thread_id();
    const i64 i = block_id() * C::threads + thread_id();
    if (i < a.n) a.y[i] = a.x[i];
}
