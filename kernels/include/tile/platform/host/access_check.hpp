// Holds every load and store of a kernel to the tensors that it was given.
//
// The host build is compiled with clang's HWASan instrumentation, which calls a hook before each access
// through a pointer. These are those hooks; none of HWASan's own runtime is used.
#pragma once

#include "tile/platform/host/scheduler.hpp"

// The linker's symbols for both ends of this library. LDS and static variables lie between them.
extern "C" [[gnu::visibility("hidden")]] char __ehdr_start, _end;

namespace tile::host {

// Region and AccessRules are mirrored in cktune/devices/cpu.py.
struct Region { u64 start, bytes, row_bytes, stride_bytes, writable; };

struct AccessRules {
    const Region* regions;
    u64 count;
    u64 stray_address, stray_is_write;  // set when an access is refused
};

struct Span { u64 start, bytes; };

// Null while a launch is only being timed.
inline AccessRules* access_rules;
inline Span lane_stacks;

inline constexpr const char* stray_access = "an access outside the tensors";

// Regions do not overlap, and an access is most often in the same one as the last.
TILE_UNCHECKED [[gnu::always_inline]] inline const Region* region_of(u64 address) {
    static u64 last;
    const Region* regions = access_rules->regions;
    if (last < access_rules->count && address - regions[last].start < regions[last].bytes)
        return regions + last;
    for (last = 0; last < access_rules->count; ++last)
        if (address - regions[last].start < regions[last].bytes) return regions + last;
    return nullptr;
}

TILE_UNCHECKED [[gnu::noinline]] inline void check_against_regions(u64 address, u64 bytes, bool write) {
    // Parts of the schedulers are instrumented too, and run on the caller's stack.
    if (u64(__builtin_frame_address(0)) - lane_stacks.start >= lane_stacks.bytes) return;
    u64 stray = address;
    if (const Region* region = region_of(address); region && (!write || region->writable)) {
        const u64 offset = address - region->start;
        const u64 col = region->row_bytes == region->stride_bytes ? offset : offset % region->stride_bytes;
        const u64 left = col < region->row_bytes ? region->row_bytes - col : 0;
        if (bytes <= left) return;
        stray += left;
    }
    access_rules->stray_address = stray;
    access_rules->stray_is_write = write;
    fail(stray_access);
}

TILE_UNCHECKED [[gnu::always_inline]] inline void check_access(const void* pointer, u64 bytes, bool write) {
    const u64 address = u64(pointer);
    if (!access_rules || address - lane_stacks.start < lane_stacks.bytes) return;
    if (address - u64(&__ehdr_start) < u64(&_end) - u64(&__ehdr_start)) return;
    if (bytes) check_against_regions(address, bytes, write);
}

}  // namespace tile::host

#define TILE_ACCESS_HOOKS(bytes)                                               \
    TILE_UNCHECKED void __hwasan_load##bytes##_noabort(const void* address) {  \
        tile::host::check_access(address, bytes, false);                       \
    }                                                                          \
    TILE_UNCHECKED void __hwasan_store##bytes##_noabort(const void* address) { \
        tile::host::check_access(address, bytes, true);                        \
    }

extern "C" {

TILE_ACCESS_HOOKS(1)
TILE_ACCESS_HOOKS(2)
TILE_ACCESS_HOOKS(4)
TILE_ACCESS_HOOKS(8)
TILE_ACCESS_HOOKS(16)

TILE_UNCHECKED void __hwasan_loadN_noabort(const void* address, tile::u64 bytes) {
    tile::host::check_access(address, bytes, false);
}

TILE_UNCHECKED void __hwasan_storeN_noabort(const void* address, tile::u64 bytes) {
    tile::host::check_access(address, bytes, true);
}

TILE_UNCHECKED void* __hwasan_memmove(void* to, const void* from, tile::u64 bytes) {
    tile::host::check_access(from, bytes, false);
    tile::host::check_access(to, bytes, true);
    return __builtin_memmove(to, from, bytes);
}

[[gnu::alias("__hwasan_memmove")]] void* __hwasan_memcpy(void* to, const void* from, tile::u64 bytes);

TILE_UNCHECKED void* __hwasan_memset(void* to, int value, tile::u64 bytes) {
    tile::host::check_access(to, bytes, true);
    return __builtin_memset(to, value, bytes);
}
}
