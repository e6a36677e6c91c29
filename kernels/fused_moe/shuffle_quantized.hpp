// Lays out quantised weights. Their chunks go into strips as in shuffle.hpp, and tile/mma_formats.hpp gives
// the order within a chunk and the place of the 4-bit formats' scales.
#pragma once

#include "tile/mma.hpp"

namespace tile::moe {

template <class Scale>
struct QuantizedShuffleArguments {
    const u32x4* weights;
    const Scale* scales;
    const u8* zeros;  // a byte holds those of two rows
    u32x4* shuffled;
    i64 row_chunks;
};

struct ScaleArguments {
    const float* scales;
    float* converted;
    i64 count, repeats;
    float factor;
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
    const i64 first_row = block_id() * strip_rows;
    const u32 row_chunks = u32(a.row_chunks);
    u32x4* strip = a.shuffled + first_row * stored_chunks<Format>(row_chunks);
    for (u32 at = thread_id(); at < strip_rows * row_chunks; at += C::threads) {
        const u32x4* given = a.weights + (first_row + at % strip_rows) * row_chunks + at / strip_rows;
        store_unit<Cache::keep>(strip + at, moe::stored_chunk<Format>(load_unit<Cache::keep>(given)));
    }
    if constexpr (Format::group_chunks > 0) {
        auto* scales = reinterpret_cast<typename Format::Scale*>(strip + strip_rows * row_chunks);
        const u32 groups = row_chunks / Format::group_chunks;
        for (u32 at = thread_id(); at < strip_rows * groups; at += C::threads) {
            const i64 row = first_row + at % strip_rows, group = at / strip_rows;
            u32 scale = a.scales[row * groups + group];
            if constexpr (sizeof(*scales) == 4)
                scale |= (a.zeros[row / 2 * groups + group] >> row % 2 * 4 & 15) << 16;
            scales[at] = scale;
        }
    }
}

// Repeats each fp32 scale, and multiplies it by the ratio of the values that a code has as given and as read.
template <class C>
TILE_DEVICE void moe_convert_scales(const tile::moe::ScaleArguments& a) {
    const tile::i64 at = tile::block_id() * C::threads + tile::thread_id();
    if (at < a.count) a.converted[at] = a.scales[at / a.repeats] * a.factor;
}
