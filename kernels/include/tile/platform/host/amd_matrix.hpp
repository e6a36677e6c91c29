// AMD's matrix instructions, with the lane layouts that AMD's Matrix Instruction Calculator gives.
#pragma once

#include "tile/platform/host/widen.hpp"

namespace tile::host {

// B mirrors A: the lane that holds A[i][k] holds B[k][i]. So every lane with the same `lane % Size` has a
// part of one row of A and of one column of B, and a product is a sum over those lanes.
// It is a call, since a kernel has hundreds of them to compile.
template <class T, int Size, int Groups, class Operand, class Sums, class RowOf>
[[gnu::noinline]] Sums matrix_product(const Operand& a, const Operand& b, Sums sums, RowOf row_of) {
    struct Fragments { Widened<sizeof(Operand) / sizeof(T)> a, b; };
    const Fragments* wave = exchange(Fragments{widen<T>(a), widen<T>(b)}, "matrix product");
    const int col = lane() % Size, own_group = lane() / Size;
    // gfx11 wants the same operands in both halves of the wave.
    if (Groups == 1 && __builtin_memcmp(wave + lane(), wave + col, sizeof(Fragments)))
        fail("the halves of a wave give WMMA different operands");
    for (int e = 0; e < int(sizeof(Sums) / 4); ++e) {
        Partials partials{};
        for (int group = 0; group < Groups; ++group)
            partials += products(wave[group * Size + row_of(e, own_group)].a, wave[group * Size + col].b);
        sums[e] += decltype(+sums[e])(total(partials));
    }
    return sums;
}

template <class T, int Size, class Operand, class Sums>
inline Sums mfma(const Operand& a, const Operand& b, const Sums& sums, int, int, int) {
    return matrix_product<T, Size, 64 / Size>(a, b, sums, [](int e, int group) {
        return Size == 16 ? 4 * group + e : 8 * (e / 4) + 4 * group + e % 4;
    });
}

// The scaled values that a lane's eight registers hold. In fp4 they are the 32 columns from
// 32 * group. In fp8 they are 16 from 16 * group, and 16 from 64 + 16 * group.
template <class Operand>
[[gnu::noinline]] Widened<32> scaled_values(const Operand& registers, int format, u32 scale) {
    const u32* scales = exchange(scale & 0xFF, "scaled mfma");
    const int row = lane() % 16, group = lane() / 16;
    const auto bytes = bit_cast<Vector<u8, 32>>(registers);
    Widened<32> values;
    for (int half = 0; half < 2; ++half) {
        const u32 exponent = scales[16 * (format == 4 ? group : 2 * half + group / 2) + row];
        const float factor =
            exponent == 255 ? __builtin_nanf("") : bit_cast<float>(exponent ? exponent << 23 : 1 << 22);
        for (int i = 16 * half; i < 16 * half + 16; ++i)
            values.value[i] =
                factor * (format == 4 ? fp4_value(bytes[i / 2] >> i % 2 * 4) : to_float(fp8{bytes[i]}));
    }
    return values;
}

template <class Operand, class Sums>
inline Sums scaled_mfma(const Operand& a, const Operand& b, const Sums& sums, int a_format, int b_format,
                        int a_byte, u32 a_scale, int b_byte, u32 b_scale) {
    if (a_format != b_format || (a_format != 0 && a_format != 4))
        fail("a format that the cpu device does not know");
    const auto left = scaled_values(a, a_format, a_scale >> 8 * a_byte);
    return mfma<float, 16>(left, scaled_values(b, b_format, b_scale >> 8 * b_byte), sums, 0, 0, 0);
}

template <class T, class Operand, class Sums>
inline Sums wmma_gfx11(const Operand& a, const Operand& b, const Sums& sums) {
    return matrix_product<T, 16, 1>(a, b, sums, [](int e, int group) { return 2 * e + group; });
}

template <class T, class Operand, class Sums>
inline Sums wmma_gfx12(const Operand& a, const Operand& b, const Sums& sums) {
    return matrix_product<T, 16, 2>(a, b, sums, [](int e, int group) { return 8 * group + e; });
}

}  // namespace tile::host

#define __builtin_amdgcn_mfma_f32_16x16x16f16 tile::host::mfma<tile::fp16, 16>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k tile::host::mfma<tile::bf16, 16>
#define __builtin_amdgcn_mfma_f32_32x32x8f16 tile::host::mfma<tile::fp16, 32>
#define __builtin_amdgcn_mfma_f32_32x32x8bf16_1k tile::host::mfma<tile::bf16, 32>
#define __builtin_amdgcn_mfma_f32_16x16x32_f16 tile::host::mfma<tile::fp16, 16>
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16 tile::host::mfma<tile::bf16, 16>
#define __builtin_amdgcn_mfma_f32_32x32x16_f16 tile::host::mfma<tile::fp16, 32>
#define __builtin_amdgcn_mfma_f32_32x32x16_bf16 tile::host::mfma<tile::bf16, 32>
#define __builtin_amdgcn_mfma_i32_16x16x16i8 tile::host::mfma<tile::i8, 16>
#define __builtin_amdgcn_mfma_i32_32x32x8i8 tile::host::mfma<tile::i8, 32>
#define __builtin_amdgcn_mfma_i32_16x16x32_i8 tile::host::mfma<tile::i8, 16>
#define __builtin_amdgcn_mfma_i32_32x32x16_i8 tile::host::mfma<tile::i8, 32>
#define __builtin_amdgcn_mfma_i32_16x16x64_i8 tile::host::mfma<tile::i8, 16>
#define __builtin_amdgcn_mfma_i32_32x32x32_i8 tile::host::mfma<tile::i8, 32>
#define __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8 tile::host::mfma<tile::fp8, 16>
#define __builtin_amdgcn_mfma_f32_32x32x16_fp8_fp8 tile::host::mfma<tile::fp8, 32>
#define __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4 tile::host::scaled_mfma
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 tile::host::wmma_gfx11<tile::fp16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 tile::host::wmma_gfx11<tile::bf16>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 tile::host::wmma_gfx12<tile::fp16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 tile::host::wmma_gfx12<tile::bf16>
#define __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12 tile::host::wmma_gfx12<tile::fp8>
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(a_signed, a, b_signed, b, sums, clamp) \
    tile::host::wmma_gfx11<tile::select<a_signed && b_signed, tile::i8, tile::u8>>(a, b, sums)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(a_signed, a, b_signed, b, sums, clamp) \
    tile::host::wmma_gfx12<tile::select<a_signed && b_signed, tile::i8, tile::u8>>(a, b, sums)
