// Runs an ordinary kernel on the tile library's fibers, under its access check.
//
// As there, each wave runs alone up to a barrier, and each lane alone up to a cross-lane operation. But
// ordinary kernels rely on more of what a GPU allows: a last wave that is not full, lanes that return
// before a barrier, and shuffles among some of a wave's lanes.
#pragma once

#include "tile/types.hpp"

namespace tile {
inline constexpr int wave_size = warpSize;
using cktune::bit_cast;
}  // namespace tile

#include "tile/platform/host/launch.hpp"

// The linker's symbols for both ends of the section of `__shared__` variables.
extern "C" [[gnu::visibility("hidden")]] char __start_cktune_lds[], __stop_cktune_lds[];

namespace cktune::host {

using namespace tile::host;

// It keeps the section from being empty.
__shared__ char some_lds;
alignas(1024) [[gnu::used]] char extern_lds[lds_capacity + lds_guard] CKTUNE_DYNAMIC_LDS;

inline uint3 thread_index, block_index;
inline dim3 block_size, grid_size;

// The source line at which each lane waits, and the value that it offers there.
inline int lines[max_threads];
inline u32 offered[max_threads], delivered[warpSize];

// What is read from a lane that takes no part: zero on AMD, and undefined on NVIDIA.
#if defined(TILE_AMD)
inline constexpr u32 from_inactive_lane = 0;
#else
inline constexpr u32 from_inactive_lane = ~0u;
#endif

inline void wait(Wait kind, int line) {
    lines[thread.x] = line;
    yield(kind);
}

// Offers this lane's value, and returns the whole wave's.
inline const u32* exchange(u32 value, int line) {
    offered[thread.x] = value;
    wait(Wait::exchange, line);
    return delivered;
}

template <class Test>
inline u64 lanes_where(int first, int count, Test test) {
    u64 mask = 0;
    for (int i = 0; i < count; ++i) mask |= u64(test(first + i)) << i;
    return mask;
}

inline void resume(int first, int count, u64 mask, bool reverse) {
    for (int step = 0; step < count && !fault; ++step) {
        const int lane = reverse ? count - 1 - step : step;
        if (!(mask >> lane & 1)) continue;
        const u32 id = thread.x = first + lane;
        thread_index = {id % block_size.x, id / block_size.x % block_size.y,
                        id / block_size.x / block_size.y};
        switch_context(&scheduler, &lanes[id].context);
    }
}

// Runs a wave until each lane has ended or is at a barrier. Returns whether any is at a barrier.
inline bool run_lanes(int first, int count, bool reverse) {
    const auto at_barrier = [](int id) { return lanes[id].wait == Wait::barrier; };
    for (u64 ready = lanes_where(first, count, at_barrier); ready && !fault;) {
        resume(first, count, ready, reverse);
        // Of lanes that have diverged, those at the earliest line go first, and so catch up with the rest.
        int line = __INT_MAX__;
        for (int id = first; id < first + count; ++id)
            if (lanes[id].wait == Wait::exchange) line = min(line, lines[id]);
        ready = lanes_where(first, count,
                            [=](int id) { return lanes[id].wait == Wait::exchange && lines[id] == line; });
        for (int i = 0; i < warpSize; ++i)
            delivered[i] = ready >> i & 1 ? offered[first + i] : from_inactive_lane;
    }
    const u64 waiting = lanes_where(first, count, at_barrier);
    if (!waiting || fault) return false;
    const int line = lines[first + __builtin_ctzll(waiting)];
    if (waiting & lanes_where(first, count, [=](int id) { return lines[id] != line; }))
        fault = barrier_missed;
    return true;
}

inline void run_threads(const Launch& call, int threads, void (*entry)()) {
    memset(__start_cktune_lds, lds_poison, __stop_cktune_lds - __start_cktune_lds);
    memset(extern_lds, lds_poison, call.lds_bytes + lds_guard);
    // Lanes start as if at a barrier.
    for (int id = 0; id < threads; ++id)
        lanes[id] = {start_at(entry, call.stacks + (id + 1) * call.stack_bytes), Wait::barrier};
    const int waves = (threads + warpSize - 1) / warpSize;
    for (bool waiting = true; waiting && !fault;) {
        waiting = false;
        for (int step = 0; step < waves && !fault; ++step) {
            const int first = (call.reverse ? waves - 1 - step : step) * warpSize;
            waiting |= run_lanes(first, min(warpSize, threads - first), call.reverse);
        }
    }
    for (u32 i = 0; i < lds_guard && !fault; ++i)
        if (extern_lds[call.lds_bytes + i] != lds_poison) fault = "a write past the end of dynamic LDS";
}

// Returns null, or what went wrong.
template <class Packed, void (*Run)(const Packed&)>
inline const char* launch(const Launch& call, dim3 size) {
    const int threads = size.x * size.y * size.z;
    if (call.lds_bytes > lds_capacity) return "too much LDS";
    const auto entry = lane_entry<Packed, Run>(call);
    fault = nullptr;
    lane_stacks = {u64(call.stacks), threads * call.stack_bytes};
    access_rules = call.access_rules;
    block_size = size;
    grid_size = {call.grid.x, call.grid.y, call.grid.z};
    const u64 blocks = u64(grid_size.x) * grid_size.y * grid_size.z;
    for (u64 step = 0; step < blocks && !fault; ++step) {
        const u64 id = call.reverse ? blocks - 1 - step : step;
        block_index = {u32(id % grid_size.x), u32(id / grid_size.x % grid_size.y),
                       u32(id / grid_size.x / grid_size.y)};
        run_threads(call, threads, entry);
    }
    access_rules = nullptr;
    return fault;
}

}  // namespace cktune::host
