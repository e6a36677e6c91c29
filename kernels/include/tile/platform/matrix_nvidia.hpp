// Tensor cores: mma.sync from sm_80 on, and Hopper's wgmma, which a warp tile of 64 rows selects.
#pragma once

#if defined(TILE_HOST)
#include "tile/platform/host/nvidia_matrix.hpp"
#else
#include "tile/platform/matrix_nvidia_ptx.hpp"
#endif

namespace tile {

inline constexpr bool has_async_copy = true;

TILE_DEVICE void operand_sync() { block_sync(); }

// The result of a shuffle is known to be the same in every lane, so it may live in a uniform register.
TILE_DEVICE int uniform_wave_id() { return shuffle(wave_id(), 0); }

// Which pair of a chunk's columns is pair i of a widened word. Four lanes share a chunk, a word each, and
// each needs the same pair of every chunk of A.
TILE_DEVICE constexpr int pair_in_chunk(int, int word, int i) { return 4 * i + word; }

template <int Ratio, int Chunks>
TILE_DEVICE u32 chunk_in_lds(u32 chunk) {
    return chunk;
}

// Two m16n8 results side by side, which is also what each wave of a wgmma holds of every 16 columns.
// There is one layout of the sums, which serves as both.
template <class A, class B, class SumType, int K>
struct TensorCoreTile {
    using Element = A;
    using Sum = SumType;
    static constexpr int size = 16, chunks = 2, chunk_elements = sizeof(u32x4) / sizeof(A), run = 2,
                         pieces = 4;
    static_assert(same<A, B> && same<Sum, select<same<A, i8>, i32, float>> && K == chunks * chunk_elements,
                  "the chip has no warp tile of these types and this depth");

    struct Sums {
        Sum value[8];

        TILE_DEVICE Sum operator[](int e) const { return value[e]; }
        TILE_DEVICE Sum& operator[](int e) { return value[e]; }
    };

    static TILE_DEVICE Index position(int e) {
        const u32 lane = u32(thread_id()) % wave_size;
        return {int(lane / 4) + e / 2 % 2 * 8, e / 4 * 8 + int(lane % 4) * 2 + e % 2};
    }

    static TILE_DEVICE void end_multiply() {}

    // Stops the compiler from moving accesses to the sums across this point, such as begin_batch or wait.
    static TILE_DEVICE void pin(Sums& sums) {
        TILE_UNROLL
        for (SumType& value : sums.value) ptx::pin(value);
    }
};

template <class A, class B, class SumType, int Size, int K, SumLayout = SumLayout::long_runs>
struct WarpGemm : TensorCoreTile<A, B, SumType, K> {
    static_assert(Size == 16);
    static constexpr bool is_async = false;
    using Sums = typename TensorCoreTile<A, B, SumType, K>::Sums;
    using Operand = u32x4;

    template <class View>
    static TILE_DEVICE Operand load_a(const View& lds, int row, int chunk) {
        const u32 lane = u32(thread_id()) % wave_size;
        return ptx::ldmatrix(lds.at(row, chunk, lane % 16, lane / 16));
    }

    template <class View>
    static TILE_DEVICE Operand load_b(const View& lds, int row, int chunk) {
        const u32 lane = u32(thread_id()) % wave_size;
        return ptx::ldmatrix(lds.at(row, chunk, lane / 16 * 8 + lane % 8, lane / 8 % 2));
    }

    static TILE_DEVICE Index piece_of_b(int i) {
        return {int(u32(thread_id()) % wave_size / 4) + i / 2 * 8, i % 2};
    }

    template <class Format>
    static TILE_DEVICE Operand widen(const Operand& stored, const u32* scales, int tile) {
        Operand wide;
        TILE_UNROLL
        for (int i = 0; i < 4; ++i) {
            const int chunk = 2 * tile + i % 2, piece = i / 2 * 2 + chunk / Format::ratio;
            wide.word[i] = Format::widen(stored.word[piece], scales[piece]).word[chunk % Format::ratio];
        }
        return wide;
    }

    static TILE_DEVICE void multiply(Sums& sums, const Operand& a, const Operand& b) {
        if constexpr (same<A, fp8> && TILE_NVIDIA == 90) {
            // Hopper's mma.sync has no fp8. The assembler would widen too, but add up each product
            // separately, which takes more registers. A word's halves stand for two chunks, in both operands
            // alike.
            TILE_UNROLL
            for (int chunk = 0; chunk < 2; ++chunk) {
                const u32x2 upper = ptx::widen_e4m3(a.word[2 * chunk]),
                            lower = ptx::widen_e4m3(a.word[2 * chunk + 1]);
                const u32x4 rows{{upper.word[0], lower.word[0], upper.word[1], lower.word[1]}};
                TILE_UNROLL
                for (int half = 0; half < 2; ++half) {
                    const u32x2 cols = ptx::widen_e4m3(b.word[2 * half + chunk]);
                    ptx::mma_m16n8<fp16>(sums.value + 4 * half, rows, cols.word[0], cols.word[1]);
                }
            }
        } else {
            ptx::mma_m16n8<A>(sums.value, a, b.word[0], b.word[1]);
            ptx::mma_m16n8<A>(sums.value + 4, a, b.word[2], b.word[3]);
        }
    }
};

// wgmma: four consecutive waves, each with the next 16 rows of A, multiply straight from LDS.
template <class A, class B, class SumType, int K, SumLayout Layout>
struct WarpGemm<A, B, SumType, 64, K, Layout> : TensorCoreTile<A, B, SumType, K> {
    static_assert(sizeof(A) && TILE_NVIDIA == 90, "only Hopper has wgmma");
    static constexpr bool is_async = true;
    using Sums = typename TensorCoreTile<A, B, SumType, K>::Sums;
    using Operand = u64;

    template <class View>
    static TILE_DEVICE Operand load_b(const View& lds, int row, int chunk) {
        constexpr u32 mode = View::swizzle == 8 ? 1 : View::swizzle == 4 ? 2 : View::swizzle == 2 ? 3 : 0;
        const u32 start = (ptx::lds_address(lds.base) / 16 & 0x3FFF) + lds.offset(row, chunk, 0, 0);
        return u64(mode << 30 | View::eight_rows) << 32 | (start + (View::next_chunk << 16));
    }

    template <class View>
    static TILE_DEVICE Operand load_a(const View& lds, int row, int chunk) {
        return load_b(lds, row & ~63, chunk);
    }

    // Without Add, the products replace the sums.
    template <bool Add = true, int Tiles>
    static TILE_DEVICE void multiply(Sums (&sums)[Tiles], Operand a, Operand b) {
        ptx::wgmma<A, 16 * Tiles, Add>(sums[0].value, a, b);
    }

    // Each thread that wrote an operand calls this before the barrier.
    static TILE_DEVICE void fence_operands() { ptx::fence_async_proxy(); }
    static TILE_DEVICE void begin_batch() { ptx::wgmma_fence(); }
    static TILE_DEVICE void commit_batch() { ptx::wgmma_commit(); }

    // Waits until all but the last Pending batches have finished with their operands and their sums.
    template <int Pending>
    static TILE_DEVICE void wait() {
        ptx::wgmma_wait<Pending>();
    }
};

}  // namespace tile
