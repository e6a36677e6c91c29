// A kernel as a host function, and the memory rules that a GPU would enforce.
#pragma once

#include "tile/platform/host/access_check.hpp"
#include "tile/platform/host/scheduler.hpp"
#include "tile/platform/host/soft_half.hpp"

namespace tile::host {

// Mirrored in cktune/devices/cpu.py. New fields go last, since bundles hold libraries that lack them.
struct Launch {
    const void* arguments;
    char* stacks;
    u64 stack_bytes;
    Dim3 grid;
    u32 lds_bytes;
    u32 reverse;
    AccessRules* access_rules;
};

inline constexpr u32 lds_capacity = 256 * 1024, lds_guard = 1024;
// NaN in every float format but FNUZ, so that LDS read before it is written cannot pass for data.
inline constexpr char lds_poison = char(0xFF);

alignas(1024) inline char dynamic_lds[lds_capacity + lds_guard];
inline void (*kernel)(const void*);
inline const void* arguments;

inline void lane_main() {
    kernel(arguments);
    yield(Wait::end);
}

// Returns null, or what went wrong.
inline const char* launch(const Launch& call, int threads, u64 argument_bytes, void (*body)(const void*)) {
    if (threads % wave_size || threads > max_threads)
        return "a block must be whole waves, 1024 threads at most";
    if (call.lds_bytes > lds_capacity) return "too much LDS";
    kernel = body;
    arguments = call.arguments;
    fault = nullptr;
    lane_stacks = {u64(call.stacks), threads * call.stack_bytes};
    packed_arguments = {u64(call.arguments), argument_bytes};
    access_rules = call.access_rules;
    const u64 blocks = u64(call.grid.x) * call.grid.y * call.grid.z;
    for (u64 step = 0; step < blocks && !fault; ++step) {
        const u64 id = call.reverse ? blocks - 1 - step : step;
        block = {u32(id % call.grid.x), u32(id / call.grid.x % call.grid.y),
                 u32(id / call.grid.x / call.grid.y)};
        __builtin_memset(dynamic_lds, lds_poison, call.lds_bytes + lds_guard);
        for (int i = 0; i < threads; ++i)
            lanes[i].context = start_at(lane_main, call.stacks + (i + 1) * call.stack_bytes);
        run_block(threads / wave_size, call.reverse);
        for (u32 i = 0; call.lds_bytes && i < lds_guard; ++i)
            if (dynamic_lds[call.lds_bytes + i] != lds_poison) fault = "a write past the end of dynamic LDS";
    }
    access_rules = nullptr;
    return fault;
}

template <class Unit>
inline Unit* aligned(Unit* address) {
    if (reinterpret_cast<u64>(address) % sizeof(Unit)) fail("a misaligned vector access");
    return address;
}

}  // namespace tile::host

namespace tile {

template <class T>
inline T& shared() {
    static T storage;
    static u64 owner;
    if (owner != host::block_serial) __builtin_memset(&storage, host::lds_poison, sizeof(T));
    owner = host::block_serial;
    return storage;
}

template <class T>
inline T* dynamic_shared() {
    return reinterpret_cast<T*>(host::dynamic_lds);
}

template <Cache, class Unit>
inline Unit load_unit(const Unit* address) {
    // The host's optimiser may drop a load that a GPU's keeps, and the hook with it.
    host::check_access(address, sizeof(Unit), false);
    return *host::aligned(address);
}

template <Cache, class Unit>
inline void store_unit(Unit* address, Unit value) {
    *host::aligned(address) = value;
}

}  // namespace tile

#define TILE_EXPORT(name, kernel, Arguments, threads, blocks)                                     \
    extern "C" [[gnu::visibility("default")]] const char* name(const tile::host::Launch* call) {  \
        return tile::host::launch(*call, threads, sizeof(Arguments),                              \
                                  [](const void* packed) { kernel(*(const Arguments*)packed); }); \
    }
