// A block's LDS. It starts dirty, and each part lies between guard bands of poison.
#pragma once

#include "tile/platform/host/scheduler.hpp"

namespace tile::host {

inline constexpr u32 lds_capacity = 256 * 1024, lds_guard = 1024;
// NaN in every float format but FNUZ, so that LDS read before it is written cannot pass for data.
inline constexpr char lds_poison = char(0xFF);

// One variable of `shared<T>()`.
struct StaticLds {
    char* start;
    u64 bytes;
    u64 owner = 0;  // the last block to use it
    StaticLds* next = nullptr;
};

alignas(1024) inline char dynamic_storage[lds_guard + lds_capacity + lds_guard];
inline char* const dynamic_lds = dynamic_storage + lds_guard;
// What this block's LDS starts as, and the variables that it has used.
inline char lds_fill;
inline StaticLds* static_lds;

inline void fill_lds(char* start, u64 bytes) {
    __builtin_memset(start - lds_guard, lds_poison, lds_guard);
    __builtin_memset(start, lds_fill, bytes);
    __builtin_memset(start + bytes, lds_poison, lds_guard);
}

inline void reset_lds(u64 dynamic_bytes, char fill) {
    lds_fill = fill;
    static_lds = nullptr;
    fill_lds(dynamic_lds, dynamic_bytes);
}

inline void claim(StaticLds& variable) {
    if (variable.owner == block_serial) return;
    fill_lds(variable.start, variable.bytes);
    variable.owner = block_serial;
    variable.next = static_lds;
    static_lds = &variable;
}

inline bool intact(const char* guard) {
    return guard[0] == lds_poison && !__builtin_memcmp(guard, guard + 1, lds_guard - 1);
}

// Returns null, or which guard band the block wrote to.
inline const char* stray_lds_write(u64 dynamic_bytes) {
    if (dynamic_bytes && !intact(dynamic_lds + dynamic_bytes)) return "a write past the end of dynamic LDS";
    if (!intact(dynamic_lds - lds_guard)) return "a write before the start of dynamic LDS";
    for (const StaticLds* variable = static_lds; variable; variable = variable->next)
        if (!intact(variable->start - lds_guard) || !intact(variable->start + variable->bytes))
            return "a write outside a variable in LDS";
    return nullptr;
}

}  // namespace tile::host
