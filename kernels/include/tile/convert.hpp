// Conversions to and from fp32. Floats round to nearest even; int8 and fp8 saturate.
#pragma once

#include "tile/distribution.hpp"

namespace tile {

inline constexpr float log2_e = 1.44269504f;

TILE_DEVICE float infinity() { return bit_cast<float>(0x7F800000u); }

TILE_DEVICE float to_float(float value) { return value; }
TILE_DEVICE float to_float(fp16 value) { return unpack(value); }
TILE_DEVICE float to_float(bf16 value) { return bit_cast<float>(u32(value.bits) << 16); }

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
