// MFMA on gfx9, and WMMA on gfx11 and gfx12.
//
// A lane takes whole chunks, which is not always the order of K that the instruction documents. Both
// operands are reordered alike, so the product is the same.
#pragma once

#include "tile/platform/matrix_amd_instructions.hpp"

namespace tile {

inline constexpr bool has_async_copy = false;
template <Cache Hint> TILE_DEVICE void copy_async(u32x4* lds, const u32x4* global, bool valid);
TILE_DEVICE void copy_word_async(u32* lds, const u32* global);
TILE_DEVICE void commit_copies();
template <int Pending> TILE_DEVICE void wait_copies();

TILE_DEVICE void operand_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

TILE_DEVICE int uniform_wave_id() { return wave_id(); }

template <int Run>
TILE_DEVICE void accumulate(float* address, const Vector<float, Run>& values) {
    // Without these promises about the memory, most chips would get a compare-and-swap loop.
    [[clang::atomic(no_remote_memory, no_fine_grained_memory, ignore_denormal_mode)]] {
        __scoped_atomic_fetch_add(address, values[0], __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    }
    static_assert(Run == 1);
}

// Which pair of a chunk's columns is pair i of a widened word. A word gives `ratio` pairs.
TILE_DEVICE constexpr int pair_in_chunk(int ratio, int word, int i) { return word * ratio + i; }

// Where a chunk of A goes in LDS. A lane widens its chunk of weights into its share of Ratio warp tiles, each
// Chunks deep, so the chunks of A that meet it are dealt out to those.
template <int Ratio, int Chunks>
TILE_DEVICE u32 chunk_in_lds(u32 chunk) {
    return chunk - chunk % (Ratio * Chunks) + chunk % Ratio * Chunks + chunk / Ratio % Chunks;
}

// An instruction gives a lane adjacent rows of one column. For long runs the operands are swapped, which
// transposes the result.
template <class A, class B, class SumType, int Size, int K, SumLayout Layout = SumLayout::long_runs>
struct WarpGemm {
    using Element = A;
    using Sum = SumType;
    static constexpr bool is_async = false, swapped = Layout == SumLayout::long_runs;
    static constexpr int size = Size, chunk_elements = 128 / bits_of<A>, chunks = K / chunk_elements;
    static constexpr int run = !swapped ? 1 : TILE_AMD == 9 ? 4 : 8;
    // On gfx11 both halves of the wave hold the whole operand.
    static constexpr int groups = TILE_AMD == 11 ? 1 : wave_size / Size, pieces = chunks / groups;
    static constexpr bool is_deep = TILE_AMD == 9 && Size == 16 && K == 128 && same<A, fp8>;
    static_assert((Size == 16 || (Size == 32 && TILE_AMD == 9)) && (chunks * Size == wave_size || is_deep),
                  "the chip has no warp tile of this shape");

    using Sums = Registers<Sum, Size * Size / wave_size>;
    struct Operand { u32x4 chunk[pieces]; };

    static TILE_DEVICE Index position(int e) {
        const int group = u32(thread_id()) % wave_size / Size, across = u32(thread_id()) % Size;
        const int along = TILE_AMD == 9                ? e / 4 * 8 + group * 4 + e % 4
                          : TILE_AMD == 11 && !swapped ? 2 * e + group
                                                       : 8 * group + e;
        return swapped ? Index{across, along} : Index{along, across};
    }

    template <class View>
    static TILE_DEVICE Operand load_a(const View& view, int row, int chunk) {
        return load<Cache::keep>(view, row, chunk, u32(thread_id()) % Size);
    }

    template <Cache Hint = Cache::keep, class View>
    static TILE_DEVICE Operand load_b(const View& view, int row, int chunk) {
        return load<Hint>(view, row, chunk, piece_of_b(0).row);
    }

    static TILE_DEVICE Index piece_of_b(int i) {
        const u32 own = u32(thread_id()) % Size;
        // gfx11 gives a lane every other result, so B's rows are interleaved to make those adjacent.
        return {int(TILE_AMD == 11 && swapped ? own % 2 * 8 + own / 2 : own), int(own_chunk(i))};
    }

    template <class Format>
    static TILE_DEVICE Operand widen(const Operand& stored, const u32* scales, int tile) {
        constexpr int ratio = Format::ratio;
        Operand wide;
        TILE_UNROLL
        for (int i = 0; i < pieces; ++i) {
            TILE_UNROLL
            for (int first = 0; first < 4; first += ratio) {
                const auto pairs = Format::widen(stored.chunk[i].word[(4 * tile + first) / ratio], scales[i]);
                TILE_UNROLL
                for (int pair = 0; pair < ratio; ++pair) wide.chunk[i].word[first + pair] = pairs.word[pair];
            }
        }
        return wide;
    }

    static TILE_DEVICE void multiply(Sums& sums, const Operand& a, const Operand& b) {
        if constexpr (is_deep && TILE_CDNA == 4) {
            constexpr u32 one = 127;
            multiply_scaled(sums, a, one, b, one);
        } else {
            using Instruction = select<swapped, MatrixInstruction<B, A, Size>, MatrixInstruction<A, B, Size>>;
            constexpr int count = sizeof(Operand) / sizeof(typename Instruction::Part);
            struct Parts { typename Instruction::Part at[count]; };
            const auto left = bit_cast<Parts>(swapped ? b : a), right = bit_cast<Parts>(swapped ? a : b);
            TILE_UNROLL
            for (int i = 0; i < count; ++i) sums = Instruction::issue(left.at[i], right.at[i], sums);
        }
    }

    // The low byte of each scale is the e8m0 factor for 32 columns of this lane's row. In fp4 those are its
    // own chunk.
    static TILE_DEVICE void multiply_scaled(Sums& sums, const Operand& a, u32 a_scale, const Operand& b,
                                            u32 b_scale) {
        sums = swapped ? scaled_mfma<A>(b, b_scale, a, a_scale, sums)
                       : scaled_mfma<A>(a, a_scale, b, b_scale, sums);
    }

    // Keeps what follows, up to the next pin_loads, behind the multiplication. Where that is four
    // instructions, it deals it out among the gaps between them instead.
    static TILE_DEVICE void end_multiply() {
        if constexpr (is_deep && TILE_CDNA == 3) {
            constexpr int matrix = 0x8, arithmetic = 0x2, memory = 0x10, lds = 0x80;
            TILE_UNROLL
            for (int gap = 0; gap < 3; ++gap) {
                __builtin_amdgcn_sched_group_barrier(matrix, 1, 0);
                __builtin_amdgcn_sched_group_barrier(arithmetic, 2, 0);
                if (gap < 2) __builtin_amdgcn_sched_group_barrier(lds, 1, 0);
                else __builtin_amdgcn_sched_group_barrier(memory, 1, 0);
            }
            __builtin_amdgcn_sched_group_barrier(matrix, 1, 0);
        } else {
            pin_loads();
        }
    }

    // Makes the compiler compute the sums here. It would otherwise put that off, and keep their terms.
    static TILE_DEVICE void pin([[maybe_unused]] Sums& sums) {
#if !defined(TILE_HOST)
        TILE_UNROLL
        for (int e = 0; e < int(sizeof(Sums) / 4); ++e) {
            Sum sum = sums[e];
            asm volatile("" : "+v"(sum));
            sums[e] = sum;
        }
#endif
    }

private:
    static TILE_DEVICE u32 own_chunk(int i) {
        return i * groups + u32(thread_id()) % wave_size / Size % groups;
    }

    template <Cache Hint, class View>
    static TILE_DEVICE Operand load(const View& view, int row, int chunk, u32 own_row) {
        Operand operand;
        TILE_UNROLL
        for (int i = 0; i < pieces; ++i)
            operand.chunk[i] = load_unit<Hint>(view.at(row, chunk, own_row, own_chunk(i)));
        return operand;
    }
};

}  // namespace tile
