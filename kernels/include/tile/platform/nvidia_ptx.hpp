// The part of the NVIDIA platform that is single instructions, which the host has to replace.
#pragma once

namespace tile {

using PackedFloats = float;

using ::fabs;
using ::fma;
using ::fmax;
using ::fmin;
TILE_DEVICE float round_to_even(float a) { return rintf(a); }
TILE_DEVICE int popcount(u64 bits) { return __popcll(bits); }
TILE_DEVICE int leading_zeros(u32 bits) { return __clz(bits); }

template <class T> TILE_DEVICE T atomic_add(T* address, T value) { return atomicAdd(address, value); }
template <class T> TILE_DEVICE T atomic_max(T* address, T value) { return atomicMax(address, value); }

#define TILE_UNARY(name, instruction)          \
    TILE_DEVICE float name(float x) {          \
        asm(instruction " %0, %0;" : "+f"(x)); \
        return x;                              \
    }
TILE_UNARY(fast_exp2, "ex2.approx.ftz.f32")
TILE_UNARY(fast_rcp, "rcp.approx.ftz.f32")
TILE_UNARY(fast_rsqrt, "rsqrt.approx.ftz.f32")
#undef TILE_UNARY

}  // namespace tile

// Included here because it calls the functions above.
#include "tile/platform/soft_fp8.hpp"

namespace tile {

TILE_DEVICE float unpack(fp16 value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

TILE_DEVICE u32 pair_max(fp16, u32 a, u32 b) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

TILE_DEVICE u32 pair_max(bf16, u32 a, u32 b) {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

TILE_DEVICE u32 opaque(u32 value) {
    asm("" : "+r"(value));
    return value;
}

TILE_DEVICE u32 and_or(u32 value, u32 mask, u32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(value) : "r"(mask), "r"(bits));
    return value;
}

template <class T>
TILE_DEVICE u32 pair_fma(T, u32 a, u32 b, u32 c) {
    if constexpr (same<T, fp16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

TILE_DEVICE u32 pack(fp16, float a, float b) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(b), "f"(a));
    return pair;
}

TILE_DEVICE u32 pack(bf16, float a, float b) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(b), "f"(a));
    return pair;
}

TILE_DEVICE u32 pack(fp8, float a, float b) {
#if TILE_FP8_HARDWARE
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(b), "f"(a));
    return pair;
#else
    return soft_fp8(a) | soft_fp8(b) << 8;
#endif
}

template <Round Mode>
TILE_DEVICE u32 pack(i8, float a, float b) {
    const int low = Mode == Round::nearest ? __float2int_rn(a) : __float2int_rz(a);
    const int high = Mode == Round::nearest ? __float2int_rn(b) : __float2int_rz(b);
    u32 pair;
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(high), "r"(low));
    return pair;
}

template <class T>
TILE_DEVICE T& shared() {
    __shared__ T storage;
    return storage;
}

template <class T>
TILE_DEVICE T* dynamic_shared() {
    extern __shared__ __align__(1024) u32x4 tile_dynamic_lds[];
    return reinterpret_cast<T*>(tile_dynamic_lds);
}

#define TILE_STREAM_LOAD "ld.global.L1::no_allocate"

template <Cache Hint, class Unit>
TILE_DEVICE Unit load_unit(const Unit* address) {
    if constexpr (Hint == Cache::keep || sizeof(Unit) < 4) {
        return *address;
    } else {
        Unit value;
        u32* w = reinterpret_cast<u32*>(&value);
        if constexpr (sizeof(Unit) == 4)
            asm volatile(TILE_STREAM_LOAD ".u32 %0, [%1];" : "=r"(w[0]) : "l"(address) : "memory");
        else if constexpr (sizeof(Unit) == 8)
            asm volatile(TILE_STREAM_LOAD ".v2.u32 {%0, %1}, [%2];"
                         : "=r"(w[0]), "=r"(w[1])
                         : "l"(address)
                         : "memory");
        else
            asm volatile(TILE_STREAM_LOAD ".v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                         : "l"(address)
                         : "memory");
        return value;
    }
}

template <Cache Hint, class Unit>
TILE_DEVICE void store_unit(Unit* address, Unit value) {
    using Raw = select<sizeof(Unit) == 16, uint4, select<sizeof(Unit) == 8, uint2, Unit>>;
    if constexpr (Hint == Cache::stream) __stcs(reinterpret_cast<Raw*>(address), bit_cast<Raw>(value));
    else *reinterpret_cast<Raw*>(address) = bit_cast<Raw>(value);
}

}  // namespace tile
