// Conversions to and from fp32. Floats round to nearest even; int8 and fp8 saturate.
#pragma once

#include "tile/distribution.hpp"

namespace tile {

inline constexpr float log2_e = 1.44269504f;

TILE_DEVICE float infinity() { return bit_cast<float>(0x7F800000u); }

TILE_DEVICE float to_float(float value) { return value; }
TILE_DEVICE float to_float(fp16 value) { return unpack(value); }
TILE_DEVICE float to_float(bf16 value) { return bit_cast<float>(u32(value.bits) << 16); }

// A template, so that a kernel's own to_float(fp8) is preferred and not ambiguous.
template <class T>
    requires same<T, fp8>
TILE_DEVICE float to_float(T value) {
    const u32 code = value.bits & 0x7F;
    if (fp8_is_ocp ? code == 0x7F : value.bits == 0x80) return bit_cast<float>(0x7FC00000u);
    // In fp16 these bits are the same number, subnormals too, but for the bias of 15.
    const fp16 shifted{u16((value.bits & 0x80) << 8 | code << 7)};
    return unpack(shifted) * (fp8_is_ocp ? 256.0f : 128.0f);
}

template <class T, int N>
TILE_DEVICE Vector<float, N> to_float(const Vector<T, N>& narrow) {
    Vector<float, N> wide;
    TILE_UNROLL
    for (int i = 0; i < N; ++i) wide.set(i, to_float(narrow[i]));
    return wide;
}

// Narrows two values into one word, with `a` in the low bits, because chips convert in pairs.
template <class To, Round Mode = Round::nearest>
TILE_DEVICE u32 narrow_pair(float a, float b) {
    if constexpr (same<To, i8>) return pack<Mode>(To{}, a, b);
    else return pack(To{}, a, b);
}

template <class To, Round Mode = Round::nearest>
TILE_DEVICE To from_float(float value) {
    if constexpr (same<To, float>) return value;
    else return bit_cast<To>(unit<sizeof(To)>(narrow_pair<To, Mode>(value, 0.0f)));
}

template <class To, Round Mode = Round::nearest, int N>
TILE_DEVICE Vector<To, N> narrow(const Vector<float, N>& wide) {
    if constexpr (same<To, float>) {
        return wide;
    } else {
        using Result = Vector<To, N>;
        Result result{};
        TILE_UNROLL
        for (int i = 0; i < N; i += 2) {
            const u32 pair = narrow_pair<To, Mode>(wide[i], N == 1 ? 0.0f : wide[(i + 1) % N]);
            result.word[i / Result::per_word] |= pair << i % Result::per_word * Result::element_bits;
        }
        return result;
    }
}

// Narrows to an 8-bit type values that are known to round into its range, which saves saturating them.
template <class To, Round Mode = Round::nearest, int N>
TILE_DEVICE Vector<To, N> narrow_in_range(const Vector<float, N>& wide) {
    static_assert(sizeof(To) == 1);
    if constexpr (N < 4) {
        return narrow<To, Mode>(wide);
    } else {
        Vector<To, N> result;
        TILE_UNROLL
        for (int i = 0; i < N; i += 4)
            result.word[i / 4] = pack_in_range<Mode>(To{}, wide[i], wide[i + 1], wide[i + 2], wide[i + 3]);
        return result;
    }
}

template <class To, Round Mode = Round::nearest, class D>
TILE_DEVICE Tile<To, D> narrow(const Tile<float, D>& wide) {
    Tile<To, D> result;
    TILE_UNROLL
    for (int r = 0; r < D::repeat_m; ++r) {
        TILE_UNROLL
        for (int q = 0; q < D::repeat_n; ++q) result.vector[r][q] = narrow<To, Mode>(wide.vector[r][q]);
    }
    return result;
}

}  // namespace tile
