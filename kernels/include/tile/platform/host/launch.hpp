// A kernel as a host function, and the memory rules that a GPU would enforce.
#pragma once

#include "tile/platform/host/access_check.hpp"
#include "tile/platform/host/lds.hpp"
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

// Returns the function that each lane starts in. Lanes read a copy of the arguments, which needs no hook.
template <class Arguments, auto Kernel>
inline auto lane_entry(const Launch& call) {
    static Arguments arguments;
    arguments = *static_cast<const Arguments*>(call.arguments);
    return +[] {
        Kernel(arguments);
        yield(Wait::end);
    };
}

// Returns null, or what went wrong.
TILE_UNCHECKED [[gnu::noinline]] inline const char* launch(const Launch& call, int threads, void (*entry)()) {
    if (threads % wave_size || threads > max_threads)
        return "a block must be whole waves, 1024 threads at most";
    if (call.lds_bytes > lds_capacity) return "too much LDS";
    fault = nullptr;
    lane_stacks = {u64(call.stacks), threads * call.stack_bytes};
    access_rules = call.access_rules;
    const u64 blocks = u64(call.grid.x) * call.grid.y * call.grid.z;
    for (u64 step = 0; step < blocks && !fault; ++step) {
        const u64 id = call.reverse ? blocks - 1 - step : step;
        block = {u32(id % call.grid.x), u32(id / call.grid.x % call.grid.y),
                 u32(id / call.grid.x / call.grid.y)};
        // As an integer, poison is the usual mark for "nothing". So LDS also starts as zeros and huge
        // numbers.
        reset_lds(call.lds_bytes, !call.reverse ? lds_poison : id % 2 ? 0x7B : 0);
        for (int i = 0; i < threads; ++i)
            lanes[i].context = start_at(entry, call.stacks + (i + 1) * call.stack_bytes);
        run_block(threads / wave_size, call.reverse);
        if (const char* stray = stray_lds_write(call.lds_bytes)) fault = stray;
    }
    access_rules = nullptr;
    return fault;
}

template <class Unit>
[[gnu::always_inline]] inline Unit* aligned(Unit* address) {
    if (reinterpret_cast<u64>(address) % sizeof(Unit)) fail("a misaligned vector access");
    return address;
}

// These are calls, so that the host's optimiser cannot drop an access that a GPU's keeps, and so that the
// tests are compiled once and not at every access.
template <class Unit>
TILE_UNCHECKED [[gnu::noinline]] Unit load(const Unit* address) {
    check_access(address, sizeof(Unit), false);
    return *aligned(address);
}

template <class Unit>
TILE_UNCHECKED [[gnu::noinline]] void store(Unit* address, Unit value) {
    check_access(aligned(address), sizeof(Unit), true);
    *address = value;
}

}  // namespace tile::host

namespace tile {

template <class T>
inline T& shared() {
    alignas(host::lds_guard) static char storage[host::lds_guard + sizeof(T) + host::lds_guard];
    static host::StaticLds variable{storage + host::lds_guard, sizeof(T)};
    host::claim(variable);
    return *reinterpret_cast<T*>(storage + host::lds_guard);
}

template <class T>
inline T* dynamic_shared() {
    return reinterpret_cast<T*>(host::dynamic_lds);
}

template <Cache, class Unit>
inline Unit load_unit(const Unit* address) {
    return host::load(address);
}

template <Cache, class Unit>
inline void store_unit(Unit* address, Unit value) {
    host::store(address, value);
}

}  // namespace tile

#define TILE_EXPORT(name, kernel, Arguments, threads, blocks)                                        \
    extern "C" [[gnu::visibility("default")]] const char* name(const tile::host::Launch* call) {     \
        return tile::host::launch(*call, threads, tile::host::lane_entry<Arguments, kernel>(*call)); \
    }
