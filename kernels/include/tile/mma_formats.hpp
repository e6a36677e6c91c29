// The formats of a block GEMM's weights. Each has:
//
//   Operand        the type of A, and of B as the matrix cores get it
//   ratio          the chunks of A that meet one chunk of weights. Above 1, the weights are widened.
//   Scale          if group_chunks is not 0, a row has one of these for that many chunks
//   row_group      if not 0, each row of A has a word of scales for this many columns
//   widen          gives a word's values as 16-bit floats. Value i is the code at place(i) in the word.
//
// A strip's Scales follow its chunks, in the same order: the first of each row, then the second, and so on.
#pragma once

#include "tile/mma_views.hpp"
#include "tile/platform/matrix.hpp"
#include "tile/platform/widen.hpp"

namespace tile {

template <class T, class Code = T>
struct PlainWeights {
    using Operand = T;
    using Scale = u8;
    static constexpr int bits = bits_of<Code>, ratio = bits_of<T> / bits, per_word = 32 / bits;
    static constexpr int group_chunks = 0, row_group = 0;

    static TILE_DEVICE constexpr int place(int i) { return i / 2 + i % 2 * per_word / 2; }
};

// e4m3, for an Operand of fp8 or fp16. With a Block, the sums over that many columns are multiplied by an
// fp32 scale of A's row and one of the weights. Widened codes have OCP's bias on every chip.
template <class T, int Block = 0>
struct Fp8Weights : PlainWeights<T, fp8> {
    static constexpr int row_group = Block;
    static constexpr bool is_ocp = fp8_is_ocp || same<T, fp16>;

    static TILE_DEVICE constexpr int place(int i) {
        return fp8_pairs_are_neighbours ? i : PlainWeights<T, fp8>::place(i);
    }

    static TILE_DEVICE auto widen(u32 word, u32) { return widen_fp8<is_ocp>(word); }
};

// (code - zero) * scale, rounded to T. A Scale is a T, and has the zero point, if any, in its high half.
template <class T, int Group, bool ZeroPoint>
struct Int4Weights : PlainWeights<T, uint4x2> {
    using Scale = select<ZeroPoint, u32, u16>;
    static constexpr int group_chunks = Group / 32;

    static TILE_DEVICE auto widen(u32 word, u32 scale) {
        return widen_int4(word, ZeroPoint ? scale >> 16 : 8, T{u16(scale)});
    }
};

// e2m1, with an e8m0 Scale for each chunk. An Operand of fp4x2 has those too, four to a word.
template <class T>
struct Mxfp4Weights : PlainWeights<T, fp4x2> {
    static constexpr int group_chunks = 1, row_group = same<T, fp4x2> ? 128 : 0;

    static TILE_DEVICE constexpr int place(int i) {
        return fp4_pairs_are_bytes ? i : PlainWeights<T, fp4x2>::place(i);
    }

    static TILE_DEVICE auto widen(u32 word, u32 scale) {
        return widen_fp4<select<same<T, fp16>, fp16, bf16>>(word, bit_cast<float>(scale << 23));
    }
};

// The column, within a chunk's, of value i of its widened word. Widened weights are stored in the order in
// which the chip's lanes need them.
template <class Format>
TILE_DEVICE constexpr int column_in_chunk(int word, int i) {
    if (Format::ratio == 1) return word * Format::per_word + Format::place(i);
    return 2 * pair_in_chunk(Format::ratio, word, i / 2) + i % 2;
}

// The chunks that a row takes in a strip, with its scales.
template <class Format>
TILE_DEVICE constexpr int stored_chunks(int row_chunks) {
    if constexpr (Format::group_chunks == 0) return row_chunks;
    else
        return row_chunks +
               (u32(row_chunks) / Format::group_chunks * sizeof(typename Format::Scale) + 15) / 16;
}

// The index of the Scale for a row's chunk, among a strip's.
template <class Format>
TILE_DEVICE u32 scale_index(u32 row, u32 chunk) {
    return chunk / Format::group_chunks * strip_rows + row % strip_rows;
}

// The Scale for a row's chunk, in a strip in global memory.
template <class Format, Cache Hint>
TILE_DEVICE u32 load_scale(const u32x4* strip, u32 row_chunks, u32 row, u32 chunk) {
    using Scale = typename Format::Scale;
    const u32 bytes =
        row_chunks * strip_rows * sizeof(u32x4) + scale_index<Format>(row, chunk) * sizeof(Scale);
    return load_unit<Hint>(reinterpret_cast<const Scale*>(reinterpret_cast<const char*>(strip) + bytes));
}

}  // namespace tile
