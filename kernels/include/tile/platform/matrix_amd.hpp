// MFMA on gfx9, and WMMA on gfx11 and gfx12.
//
// A lane takes whole chunks, which is not always the order of K that the instruction documents. Both
// operands are reordered alike, so the product is the same.
#pragma once

#if defined(TILE_HOST)
#include "tile/platform/host/amd_matrix.hpp"
#endif

namespace tile {

inline constexpr bool has_async_copy = false;
template <Cache Hint> TILE_DEVICE void copy_async(u32x4* lds, const u32x4* global, bool valid);
TILE_DEVICE void commit_copies();
template <int Pending> TILE_DEVICE void wait_copies();

TILE_DEVICE void operand_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

TILE_DEVICE int uniform_wave_id() { return wave_id(); }

// Stops the scheduler from moving a prefetch down to its first use, as it would to save registers.
TILE_DEVICE void pin_loads() { __builtin_amdgcn_sched_barrier(0); }

template <int Run>
TILE_DEVICE void accumulate(float* address, const Vector<float, Run>& values) {
    // Without these promises about the memory, most chips would get a compare-and-swap loop.
    [[clang::atomic(no_remote_memory, no_fine_grained_memory, ignore_denormal_mode)]] {
        __scoped_atomic_fetch_add(address, values[0], __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    }
    static_assert(Run == 1);
}

template <class Element, int N>
using Registers = Element __attribute__((ext_vector_type(N)));

template <class T, int Size, int K>
struct Mma {
    static constexpr int size = Size, chunks = K / 8, run = 1;
    static constexpr bool is_async = false;
    // On gfx11 both halves of the wave hold the whole operand.
    static constexpr int lane_chunks = TILE_AMD == 11 ? 2 : 1;
    static_assert(TILE_AMD == 9 ? Size * K == 512 && (Size == 16 || Size == 32) : Size == 16 && K == 16);

    using Sums = Registers<float, Size * Size / wave_size>;
    struct Operand { u32x4 chunk[lane_chunks]; };

    static TILE_DEVICE Index position(int e) {
        const int group = u32(thread_id()) % wave_size / Size, col = u32(thread_id()) % Size;
        if constexpr (TILE_AMD == 9) return {e / 4 * 8 + group * 4 + e % 4, col};
        else if constexpr (TILE_AMD == 11) return {2 * e + group, col};
        else return {8 * group + e, col};
    }

    template <Cache Hint = Cache::keep, class View>
    static TILE_DEVICE Operand load_b(const View& view, int row, int chunk) {
        const u32 lane = u32(thread_id()) % wave_size;
        Operand operand;
        TILE_UNROLL
        for (int i = 0; i < lane_chunks; ++i)
            operand.chunk[i] =
                load_unit<Hint>(view.at(row, chunk, lane % Size, lane_chunks == 2 ? i : lane / Size));
        return operand;
    }

    template <class View>
    static TILE_DEVICE Operand load_a(const View& view, int row, int chunk) {
        return load_b(view, row, chunk);
    }

#define TILE_ISSUE(instruction, Element, a, b, ...)                                       \
    sums = __builtin_amdgcn_##instruction(bit_cast<Registers<Element, sizeof(a) / 2>>(a), \
                                          bit_cast<Registers<Element, sizeof(b) / 2>>(b), \
                                          sums __VA_OPT__(, ) __VA_ARGS__)

    static TILE_DEVICE void multiply(Sums& sums, const Operand& a, const Operand& b) {
        constexpr bool half = same<T, fp16>;
#if TILE_AMD == 11
        if constexpr (half) TILE_ISSUE(wmma_f32_16x16x16_f16_w32, _Float16, a, b);
        else TILE_ISSUE(wmma_f32_16x16x16_bf16_w32, short, a, b);
#elif TILE_AMD == 12
        if constexpr (half) TILE_ISSUE(wmma_f32_16x16x16_f16_w32_gfx12, _Float16, a, b);
        else TILE_ISSUE(wmma_f32_16x16x16_bf16_w32_gfx12, short, a, b);
#elif TILE_FP8_OCP  // Of gfx9 that is gfx950 alone, whose instructions are twice as deep.
        if constexpr (Size == 16 && half) TILE_ISSUE(mfma_f32_16x16x32_f16, _Float16, a, b, 0, 0, 0);
        else if constexpr (Size == 16) TILE_ISSUE(mfma_f32_16x16x32_bf16, __bf16, a, b, 0, 0, 0);
        else if constexpr (half) TILE_ISSUE(mfma_f32_32x32x16_f16, _Float16, a, b, 0, 0, 0);
        else TILE_ISSUE(mfma_f32_32x32x16_bf16, __bf16, a, b, 0, 0, 0);
#else
        TILE_UNROLL
        for (int i = 0; i < 4; i += 2) {
            const u32x2 left{a.chunk[0].word[i], a.chunk[0].word[i + 1]};
            const u32x2 right{b.chunk[0].word[i], b.chunk[0].word[i + 1]};
            if constexpr (Size == 16 && half)
                TILE_ISSUE(mfma_f32_16x16x16f16, _Float16, left, right, 0, 0, 0);
            else if constexpr (Size == 16) TILE_ISSUE(mfma_f32_16x16x16bf16_1k, short, left, right, 0, 0, 0);
            else if constexpr (half) TILE_ISSUE(mfma_f32_32x32x8f16, _Float16, left, right, 0, 0, 0);
            else TILE_ISSUE(mfma_f32_32x32x8bf16_1k, short, left, right, 0, 0, 0);
        }
#endif
    }

#undef TILE_ISSUE
};

}  // namespace tile
