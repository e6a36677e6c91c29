// What clang spells the same way for an AMD GPU and for the host.
#pragma once

namespace tile {

TILE_DEVICE float fmax(float a, float b) { return __builtin_fmaxf(a, b); }
TILE_DEVICE float fmin(float a, float b) { return __builtin_fminf(a, b); }
TILE_DEVICE float fabs(float a) { return __builtin_fabsf(a); }
TILE_DEVICE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
TILE_DEVICE float round_to_even(float a) { return __builtin_rintf(a); }
TILE_DEVICE int popcount(u64 bits) { return __builtin_popcountll(bits); }
TILE_DEVICE int leading_zeros(u32 bits) { return bits ? __builtin_clz(bits) : 32; }

// gfx90a and later multiply and add two floats in one instruction.
using PackedFloats = float __attribute__((ext_vector_type(2)));
TILE_DEVICE PackedFloats fma(PackedFloats a, PackedFloats b, PackedFloats c) {
    return __builtin_elementwise_fma(a, b, c);
}

TILE_DEVICE float unpack(fp16 value) { return bit_cast<_Float16>(value); }

TILE_DEVICE u32 pack(fp16, float a, float b) {
    return bit_cast<u16>(_Float16(a)) | u32(bit_cast<u16>(_Float16(b))) << 16;
}

TILE_DEVICE u32 pack(bf16, float a, float b) {
    return bit_cast<u16>(__bf16(a)) | u32(bit_cast<u16>(__bf16(b))) << 16;
}

#if defined(TILE_HOST)
inline u32 opaque(u32 value) { return value; }

template <class T>
inline u32 pair_fma(T, u32 a, u32 b, u32 c) {
    const auto of_half = [=](int shift) {
        const auto value = [=](u32 pair) {
            return same<T, fp16> ? unpack(fp16{u16(pair >> shift)}) : bit_cast<float>(pair >> shift << 16);
        };
        return value(a) * value(b) + value(c);
    };
    return pack(T{}, of_half(0), of_half(16));
}
#else
TILE_DEVICE u32 opaque(u32 value) {
    asm("" : "+v"(value));
    return value;
}

TILE_DEVICE u32 pair_fma(fp16, u32 a, u32 b, u32 c) {
    using Pair = _Float16 __attribute__((ext_vector_type(2)));
    return bit_cast<u32>(__builtin_elementwise_fma(bit_cast<Pair>(a), bit_cast<Pair>(b), bit_cast<Pair>(c)));
}
#endif

TILE_DEVICE u32 and_or(u32 value, u32 mask, u32 bits) { return (value & mask) | opaque(bits); }

// These return the value that was there before.
template <class T>
TILE_DEVICE T atomic_add(T* address, T value) {
    return __scoped_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}
template <class T>
TILE_DEVICE T atomic_max(T* address, T value) {
    return __scoped_atomic_fetch_max(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

}  // namespace tile
