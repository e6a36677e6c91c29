// Widens a word of 4-bit or 8-bit weights to 16 bits, in the cheapest way that each chip has.
//
// Pair i of the result comes from the i-th code of each half of the word, so that one mask selects it. But
// gfx950's instruction for fp4, and NVIDIA's for fp8, take neighbouring codes.
#pragma once

#include "tile/convert.hpp"
#include "tile/platform/matrix.hpp"

namespace tile {

inline constexpr bool fp4_pairs_are_bytes = TILE_CDNA == 4;

TILE_DEVICE u32 twice(u32 half) { return half * 0x10001u; }

template <class T>
TILE_DEVICE u32 pair_multiply(u32 a, u32 b) {
    return pair_fma(T{}, a, b, 0x80008000u);
}

#if TILE_NVIDIA >= 89
inline constexpr bool fp8_pairs_are_neighbours = true;

template <bool Ocp>
TILE_DEVICE Vector<fp16, 4> widen_fp8(u32 word) {
    return bit_cast<Vector<fp16, 4>>(ptx::widen_e4m3(word));
}
#else
inline constexpr bool fp8_pairs_are_neighbours = false;

// A code's bits, moved to where fp16 has the same fields, are its value but for the exponent's bias.
template <bool Ocp>
TILE_DEVICE Vector<fp16, 4> widen_fp8(u32 word) {
    const auto pair = [](u32 high_bytes) {
        constexpr u32 factor = Ocp ? 0x5C00 : 0x5800;
        return pair_multiply<fp16>((high_bytes & 0x80008000u) | (high_bytes >> 1 & 0x3F803F80u),
                                   twice(factor));
    };
    return {{pair(word << 8), pair(word)}};
}
#endif

// Computes (code - zero) * scale with packed arithmetic.
template <class T>
TILE_DEVICE Vector<T, 8> widen_int4_in_pairs(u32 word, u32 zero, T scale) {
    // The last bit of this number is worth 1, so putting a code into its mantissa adds it.
    constexpr u32 base = same<T, fp16> ? 0x6400 : 0x4300, one = same<T, fp16> ? 0x3C00 : 0x3F80;
    Vector<T, 8> wide;
    TILE_UNROLL
    for (int i = 0; i < 4; ++i) {
        const u32 raised = and_or(word >> 4 * i, 0x000F000Fu, twice(base));
        wide.word[i] = pair_multiply<T>(pair_fma(T{}, raised, twice(one), twice(0x8000 | base | zero)),
                                        twice(scale.bits));
    }
    return wide;
}

}  // namespace tile

#if defined(TILE_AMD)
#include "tile/platform/widen_amd.hpp"
#else

namespace tile {

template <class T>
TILE_DEVICE Vector<T, 8> widen_int4(u32 word, u32 zero, T scale) {
    return widen_int4_in_pairs(word, zero, scale);
}

// `scale` is a power of two. The method is that of widen_fp8.
template <class T>
TILE_DEVICE Vector<T, 8> widen_fp4(u32 word, float scale) {
    constexpr u32 shift = same<T, fp16> ? 9 : 6, factor = same<T, fp16> ? 0x7400 : 0x7E80;
    Vector<T, 8> wide;
    TILE_UNROLL
    for (int i = 0; i < 4; ++i) {
        const u32 high_nibbles = word << (12 - 4 * i);
        const u32 bits = (high_nibbles & 0x80008000u) | (high_nibbles >> (12 - shift) & twice(7 << shift));
        wide.word[i] = pair_multiply<T>(pair_multiply<T>(bits, twice(factor)), pack(T{}, scale, scale));
    }
    return wide;
}

}  // namespace tile

#endif
