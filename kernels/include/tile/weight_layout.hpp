// The two kernels that lay out a block GEMM's weights, once. cktune/spec/weight_layout.py launches them.
//
// shuffle_weights reorders rows into strips. With r for a row and c for a chunk, one strip is:
//
//   before   r0c0  r0c1  ...          after   r0c0 r1c0 ... r15c0 | r0c1 r1c1 ... r15c1 | ...
//            ...
//            r15c0 r15c1 ...
//
// In 16 bits, where 32 divides K, this is CK's pre-shuffle for its 16x16x32 warp tile. mma_formats.hpp gives
// the order within a quantised chunk, and the place of the 4-bit formats' scales.
//
// convert_row_values makes the fp32 values of mma_columns.hpp from the scales or biases that are given.
#pragma once

#include "tile/mma.hpp"

namespace tile {

// The layout has a matrix's even rows and then its odd ones, if they are a gate's and up's by turns.
struct Interleaving {
    i64 interleaved_half;  // the rows of each half, or 0 to keep the order

    TILE_DEVICE i64 given_row(i64 row) const {
        if (!interleaved_half) return row;
        const i64 half = row / interleaved_half;
        return half / 2 * 2 * interleaved_half + row % interleaved_half * 2 + half % 2;
    }
};

// The last strip is filled with copies of the last row, and each row with zeros up to padded_chunks.
template <class Scale>
struct ShuffleArguments : Interleaving {
    const u32x4* weights;
    const Scale* scales;
    const u8* zeros;  // a byte holds those of two rows
    u32x4* shuffled;
    i64 rows, row_chunks, padded_chunks;
};

// Both arrays have `columns` values for every so many rows of the weights.
template <class Given>
struct ConvertArguments : Interleaving {
    const Given* given;
    float* converted;
    i64 count, columns, given_rows, converted_rows;
    float factor;  // for a scale, the ratio of the values that a code has as given and as read
};

template <class Format>
TILE_DEVICE u32x4 stored_chunk(const u32x4& given) {
    if constexpr (same<Format, PlainWeights<typename Format::Operand>>) return given;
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

}  // namespace tile

// A block for each strip.
template <class C>
TILE_DEVICE void shuffle_weights(const tile::ShuffleArguments<typename C::GivenScale>& a) {
    using namespace tile;
    using Format = typename C::Weights;
    static_assert(C::threads % strip_rows == 0);
    const i64 first_row = block_id() * strip_rows;
    const i64 row = a.given_row(min(first_row + thread_id() % strip_rows, a.rows - 1));
    const u32 chunks = u32(a.padded_chunks);
    u32x4* strip = a.shuffled + first_row * stored_chunks<Format>(chunks);
    for (u32 at = thread_id(); at < strip_rows * chunks; at += C::threads) {
        u32x4 given{};
        if (at / strip_rows < a.row_chunks)
            given = load_unit<Cache::keep>(a.weights + row * a.row_chunks + at / strip_rows);
        store_unit<Cache::keep>(strip + at, stored_chunk<Format>(given));
    }
    if constexpr (Format::group_chunks > 0) {
        auto* scales = reinterpret_cast<typename Format::Scale*>(strip + strip_rows * chunks);
        const u32 groups = chunks / Format::group_chunks;
        for (u32 at = thread_id(); at < strip_rows * groups; at += C::threads) {
            const i64 group = at / strip_rows;
            u32 scale = a.scales[row * groups + group];
            if constexpr (sizeof(*scales) == 4)
                scale |= (a.zeros[row / 2 * groups + group] >> row % 2 * 4 & 15) << 16;
            scales[at] = scale;
        }
    }
}

template <class C>
TILE_DEVICE void convert_row_values(const tile::ConvertArguments<typename C::Given>& a) {
    using namespace tile;
    const i64 at = block_id() * C::threads + thread_id();
    if (at >= a.count) return;
    const i64 row = a.given_row(at / a.columns * a.converted_rows) / a.given_rows;
    a.converted[at] = to_float(a.given[row * a.columns + at % a.columns]) * a.factor;
}
