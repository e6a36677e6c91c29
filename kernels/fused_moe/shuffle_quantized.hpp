// Lays out quantised weights. Their chunks go into strips as in shuffle.hpp, and tile/mma_formats.hpp gives
// the order within a chunk and the place of the 4-bit formats' scales.
#pragma once

#include "shuffle.hpp"
#include "tile/mma.hpp"

namespace tile::moe {

template <class Scale>
struct QuantizedShuffleArguments : Interleaving {
    const u32x4* weights;
    const Scale* scales;
    const u8* zeros;  // a byte holds those of two rows
    u32x4* shuffled;
    i64 row_chunks;
};

template <class Format>
TILE_DEVICE u32x4 stored_chunk(const u32x4& given) {
    u32x4 stored{};
    sweep_span<4>([&](int word) {
        sweep_span<Format::per_word>([&](int i) {
            const int column = column_in_chunk<Format>(word, i);
            u32 code = given.word[column / Format::per_word] >> column % Format::per_word * Format::bits;
            code &= (1 << Format::bits) - 1;
            // The negative zero of OCP's fp8 is the NaN of FNUZ.
            if (code == 0x80) code = 0;
            stored.word[word] |= code << Format::place(i) * Format::bits;
        });
    });
    return stored;
}

}  // namespace tile::moe

// A block for each strip.
template <class C>
TILE_DEVICE void moe_shuffle_quantized(
    const tile::moe::QuantizedShuffleArguments<typename C::GivenScale>& a) {
    using namespace tile;
    using Format = typename C::Weights;
    static_assert(C::threads % strip_rows == 0);
    const i64 first_row = block_id() * strip_rows, row = a.given_row(first_row + thread_id() % strip_rows);
    const u32 row_chunks = u32(a.row_chunks);
    u32x4* strip = a.shuffled + first_row * stored_chunks<Format>(row_chunks);
    for (u32 at = thread_id(); at < strip_rows * row_chunks; at += C::threads) {
        const u32x4* given = a.weights + row * row_chunks + at / strip_rows;
        store_unit<Cache::keep>(strip + at, moe::stored_chunk<Format>(load_unit<Cache::keep>(given)));
    }
    if constexpr (Format::group_chunks > 0) {
        auto* scales = reinterpret_cast<typename Format::Scale*>(strip + strip_rows * row_chunks);
        const u32 groups = row_chunks / Format::group_chunks;
        for (u32 at = thread_id(); at < strip_rows * groups; at += C::threads) {
            const i64 group = at / strip_rows;
            u32 scale = a.scales[row * groups + group];
            if constexpr (sizeof(*scales) == 4)
                scale |= (a.zeros[row / 2 * groups + group] >> row % 2 * 4 & 15) << 16;
            scales[at] = scale;
        }
    }
}
