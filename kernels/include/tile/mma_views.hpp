// Where the 16-byte chunks of a K-major matrix operand lie.
//
// In at(row0, chunk0, row, chunk), the first two are a warp tile's corner and the last two a lane's offset
// from it. They are passed separately so that the compiler computes the lane's part only once.
#pragma once

#include "tile/tile.hpp"

namespace tile {

inline constexpr int strip_rows = 16;
// Of a 16-bit type.
inline constexpr int chunk_elements = 8;

// The greatest power of two that divides `number` and is at most `limit`.
TILE_DEVICE constexpr int power_of_two_in(int number, int limit) { return min(number & -number, limit); }

// An LDS layout for data that arrives row by row. It has panels up to 128 bytes wide, in which each row's
// chunks are permuted so that the same chunk of eight rows falls into different banks.
template <int Rows, int Chunks>
struct SwizzledTile {
    static constexpr int rows = Rows, chunks = Chunks, swizzle = power_of_two_in(Chunks, 8);
    static constexpr int eight_rows = 8 * swizzle, next_chunk = 1;
    // The size in chunks. The swizzle works on address bits, so tiles must start on multiples of 1024 bytes.
    static constexpr int extent = (Rows * Chunks + 63) / 64 * 64;

    u32x4* base;

    static TILE_DEVICE u32 offset(u32 row0, u32 chunk0, u32 row, u32 chunk) {
        const u32 corner = (chunk0 / swizzle * Rows + row0) * swizzle;
        return corner + (row * swizzle + ((chunk0 % swizzle + chunk) ^ row / (8 / swizzle) % swizzle));
    }

    TILE_DEVICE u32x4* at(u32 row0, u32 chunk0, u32 row, u32 chunk) const {
        return base + offset(row0, chunk0, row, chunk);
    }
    TILE_DEVICE u32x4* at(u32 row, u32 chunk) const { return at(0, chunk, row, 0); }
};

// An LDS layout for data that arrives in strips. As in a strip, the same chunk of eight rows is contiguous.
template <int Rows, int Chunks>
struct BlockedTile {
    static constexpr int swizzle = 1, eight_rows = 8 * Chunks, next_chunk = 8;
    static constexpr int extent = (Rows * Chunks + 63) / 64 * 64;

    u32x4* base;

    static TILE_DEVICE u32 offset(u32 row0, u32 chunk0, u32 row, u32 chunk) {
        return row0 * Chunks + chunk0 * 8 + (row / 8 * eight_rows + chunk * 8 + row % 8);
    }

    TILE_DEVICE u32x4* at(u32 row0, u32 chunk0, u32 row, u32 chunk) const {
        return base + offset(row0, chunk0, row, chunk);
    }
};

// A matrix of `height` rows in global memory, stored as strips.
struct ShuffledMatrix {
    const u32x4* first;
    int height, row_chunks;

    // One of several matrices that lie end to end.
    static TILE_DEVICE ShuffledMatrix of(const u32x4* all, i64 index, i64 height, i64 row_chunks) {
        return {all + index * height * row_chunks, int(height), int(row_chunks)};
    }

    // The strip that starts at `row`. Past the end it is the last strip, whose results are then discarded.
    TILE_DEVICE const u32x4* strip(int row) const {
        return first + i64(min(row, height - strip_rows)) * row_chunks;
    }
};

// A range of K of shuffled weights in global memory. strip_of(i) is the start of the strip that holds the
// tile's rows from 16 * i.
template <class StripOf>
struct Strips {
    StripOf strip_of;
    int first_chunk, end_chunk;

    TILE_DEVICE bool holds(int chunk) const { return chunk < end_chunk - first_chunk; }

    // Past the end of K this repeats the last chunk, for which the other operand has zeros.
    TILE_DEVICE u32 along(u32 chunk) const { return min(first_chunk + chunk, u32(end_chunk - 1)); }

    TILE_DEVICE const u32x4* at(u32 row0, u32 chunk0, u32 row, u32 chunk) const {
        const u32 bytes = (along(chunk0 + chunk) * strip_rows + row % strip_rows) * u32(sizeof(u32x4));
        return reinterpret_cast<const u32x4*>(
            reinterpret_cast<const char*>(strip_of(row0 / strip_rows + row / strip_rows)) + bytes);
    }
};

template <class StripOf>
TILE_DEVICE Strips<StripOf> strips(StripOf strip_of, int first_chunk, int end_chunk) {
    return {strip_of, first_chunk, end_chunk};
}

}  // namespace tile
