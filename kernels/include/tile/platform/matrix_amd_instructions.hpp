// Each AMD chip's MFMA or WMMA instruction for a pair of operand types and a size.
#pragma once

#if defined(TILE_HOST)
#include "tile/platform/host/amd_matrix.hpp"
#endif

namespace tile {

template <class Element, int N>
using Registers = Element __attribute__((ext_vector_type(N)));

// Were this a plain cast, the compiler would load half of each chunk a second time.
TILE_DEVICE long as_long(Registers<int, 2> words) {
#if !defined(TILE_HOST)
    asm("" : "+v"(words));
#endif
    return bit_cast<long>(words);
}

// `Part` is what one instruction takes of each operand, for each lane.
template <class A, class B, int Size>
struct MatrixInstruction;

#define TILE_INSTRUCTION(T, Size, Element, count, call)                          \
    template <>                                                                  \
    struct MatrixInstruction<T, T, Size> {                                       \
        using Part = select<count == 1, Element, Registers<Element, count>>;     \
        template <class Sums>                                                    \
        static TILE_DEVICE Sums issue(const Part& a, const Part& b, Sums sums) { \
            return __builtin_amdgcn_##call;                                      \
        }                                                                        \
    }
#define TILE_MFMA(T, Element, count, small, large)                              \
    TILE_INSTRUCTION(T, 16, Element, count, mfma_##small(a, b, sums, 0, 0, 0)); \
    TILE_INSTRUCTION(T, 32, Element, count, mfma_##large(a, b, sums, 0, 0, 0))
#define TILE_MFMA_OF_LONG(T, small, large)                                                \
    TILE_INSTRUCTION(T, 16, int, 2, mfma_##small(as_long(a), as_long(b), sums, 0, 0, 0)); \
    TILE_INSTRUCTION(T, 32, int, 2, mfma_##large(as_long(a), as_long(b), sums, 0, 0, 0))

#if TILE_AMD == 11
TILE_INSTRUCTION(fp16, 16, _Float16, 16, wmma_f32_16x16x16_f16_w32(a, b, sums));
TILE_INSTRUCTION(bf16, 16, short, 16, wmma_f32_16x16x16_bf16_w32(a, b, sums));
TILE_INSTRUCTION(i8, 16, int, 4, wmma_i32_16x16x16_iu8_w32(true, a, true, b, sums, false));
#elif TILE_AMD == 12
TILE_INSTRUCTION(fp16, 16, _Float16, 8, wmma_f32_16x16x16_f16_w32_gfx12(a, b, sums));
TILE_INSTRUCTION(bf16, 16, short, 8, wmma_f32_16x16x16_bf16_w32_gfx12(a, b, sums));
TILE_INSTRUCTION(i8, 16, int, 2, wmma_i32_16x16x16_iu8_w32_gfx12(true, a, true, b, sums, false));
TILE_INSTRUCTION(fp8, 16, int, 2, wmma_f32_16x16x16_fp8_fp8_w32_gfx12(a, b, sums));
#endif

#if TILE_CDNA == 2 || TILE_CDNA == 3
TILE_MFMA(fp16, _Float16, 4, f32_16x16x16f16, f32_32x32x8f16);
TILE_MFMA(bf16, short, 4, f32_16x16x16bf16_1k, f32_32x32x8bf16_1k);
#elif TILE_CDNA == 4
TILE_MFMA(fp16, _Float16, 8, f32_16x16x32_f16, f32_32x32x16_f16);
TILE_MFMA(bf16, __bf16, 8, f32_16x16x32_bf16, f32_32x32x16_bf16);
#endif

#if TILE_CDNA == 2
TILE_MFMA(i8, int, 1, i32_16x16x16i8, i32_32x32x8i8);
#elif TILE_CDNA == 3
TILE_MFMA_OF_LONG(i8, i32_16x16x32_i8, i32_32x32x16_i8);
#elif TILE_CDNA == 4
TILE_MFMA(i8, int, 4, i32_16x16x64_i8, i32_32x32x32_i8);
#endif

#if TILE_CDNA >= 3
TILE_MFMA_OF_LONG(fp8, f32_16x16x32_fp8_fp8, f32_32x32x16_fp8_fp8);
#endif

// 16 x 16 x 128 of fp8 or fp4x2, with e8m0 scales. Only gfx950 has it.
template <class T, class Operand, class Sums>
TILE_DEVICE Sums scaled_mfma(const Operand& a, u32 a_scale, const Operand& b, u32 b_scale, Sums sums)
#if TILE_CDNA == 4
{
    // The builtin takes eight registers in every format, and fp4 uses the first four.
    const auto registers = [](const Operand& operand) {
        struct Chunks { u32x4 first, last; };
        return bit_cast<Registers<int, 8>>(
            Chunks{operand.chunk[0], same<T, fp8> ? operand.chunk[same<T, fp8>] : u32x4{}});
    };
    constexpr int format = same<T, fp8> ? 0 : 4;
    return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(registers(a), registers(b), sums, format, format,
                                                            0, a_scale, 0, b_scale);
}
#else
    ;
#endif

#undef TILE_MFMA_OF_LONG
#undef TILE_MFMA
#undef TILE_INSTRUCTION

}  // namespace tile
