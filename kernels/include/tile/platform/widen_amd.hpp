// The part of platform/widen.hpp for AMD's chips, which have no packed arithmetic in bf16.
#pragma once

namespace tile {

// Packs two floats that bf16 holds exactly, with none of the work of rounding.
TILE_DEVICE u32 pack_exact(bf16, float a, float b) {
    return __builtin_amdgcn_perm(bit_cast<u32>(b), bit_cast<u32>(a), 0x07060302);
}
TILE_DEVICE u32 pack_exact(fp16, float a, float b) { return pack(fp16{}, a, b); }

TILE_DEVICE Vector<fp16, 8> widen_int4(u32 word, u32 zero, fp16 scale) {
    return widen_int4_in_pairs(word, zero, scale);
}

TILE_DEVICE Vector<bf16, 8> widen_int4(u32 word, u32 zero, bf16 scale) {
    // One instruction converts any byte to a float, unless the compiler folds these masks into the shifts.
    const u32 bytes[2] = {opaque(word & 0x0F0F0F0Fu), opaque(word >> 4 & 0x0F0F0F0Fu)};
    const PackedFloats step(to_float(scale)), offset(-float(zero) * to_float(scale)), shift(0x1p16f);
    Vector<bf16, 8> wide;
    TILE_UNROLL
    for (int i = 0; i < 4; ++i) {
        const u32 own = bytes[i % 2] >> i / 2 * 8;
        const PackedFloats exact =
            fma(PackedFloats{float(own & 0xFF), float(own >> 16 & 0xFF)}, step, offset);
        // Adding 2^16 times a value and taking that away again rounds it to 8 bits, to nearest even.
        const PackedFloats rounded = fma(-exact, shift, fma(exact, shift, exact));
        wide.word[i] =
            TILE_CDNA == 4 ? pack(bf16{}, exact[0], exact[1]) : pack_exact(bf16{}, rounded[0], rounded[1]);
    }
    return wide;
}

#if TILE_CDNA == 4

template <class T, int Byte>
TILE_DEVICE u32 widen_fp4_pair(u32 word, float scale) {
    if constexpr (same<T, fp16>)
        return bit_cast<u32>(__builtin_amdgcn_cvt_scalef32_pk_f16_fp4(word, scale, Byte));
    else return bit_cast<u32>(__builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(word, scale, Byte));
}

template <class T>
TILE_DEVICE Vector<T, 8> widen_fp4(u32 word, float scale) {
    return {{widen_fp4_pair<T, 0>(word, scale), widen_fp4_pair<T, 1>(word, scale),
             widen_fp4_pair<T, 2>(word, scale), widen_fp4_pair<T, 3>(word, scale)}};
}

#else

// Looks up four codes at a time in a table of the eight scaled magnitudes, once for their high bytes and once
// for their low ones. A lane's four words have the same scale, so the compiler makes the table once for them.
template <class T>
TILE_DEVICE Vector<T, 8> widen_fp4(u32 word, float scale) {
    const u32 table[4] = {pack_exact(T{}, 0.0f, 0.5f * scale), pack_exact(T{}, scale, 1.5f * scale),
                          pack_exact(T{}, 2 * scale, 3 * scale), pack_exact(T{}, 4 * scale, 6 * scale)};
    const auto look_up = [&](u32 bytes, u32 codes) {
        return __builtin_amdgcn_perm(__builtin_amdgcn_perm(table[3], table[2], bytes),
                                     __builtin_amdgcn_perm(table[1], table[0], bytes), codes & 0x07070707u);
    };
    constexpr u32 even_bytes = 0x06040200, odd_bytes = 0x07050301;
    Vector<T, 8> wide;
    TILE_UNROLL
    for (int i = 0; i < 2; ++i) {
        const u32 low = look_up(even_bytes, word >> 4 * i);
        const u32 high = look_up(odd_bytes, word >> 4 * i) | (word << (4 - 4 * i) & 0x80808080u);
        wide.word[i] = __builtin_amdgcn_perm(high, low, 0x06020400);
        wide.word[i + 2] = __builtin_amdgcn_perm(high, low, 0x07030501);
    }
    return wide;
}

#endif

}  // namespace tile
