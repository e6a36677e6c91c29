// Where the 16-byte pieces of a K-major matrix operand lie.
//
// at(row0, piece0, row, piece) takes the corner of a warp tile apart from a lane's place in it, so that
// the compiler can work out the lane's part once.
#pragma once

#include "tile/tile.hpp"

namespace tile {

inline constexpr int piece_elements = 8, strip_rows = 16;

// The greatest power of two that divides `number` and is at most `limit`.
TILE_DEVICE constexpr int power_of_two_in(int number, int limit) { return min(number & -number, limit); }

// In LDS, for data that comes row by row: panels up to 128 bytes wide, in which each row's pieces are
// permuted so that a column of eight falls into different banks.
template <int Rows, int Pieces>
struct SwizzledTile {
    static constexpr int rows = Rows, pieces = Pieces, swizzle = power_of_two_in(Pieces, 8);
    static constexpr int eight_rows = 8 * swizzle, next_piece = 1;
    // The pattern is one of address bits, so every tile starts on a multiple of 1024 bytes.
    static constexpr int extent = (Rows * Pieces + 63) / 64 * 64;

    u32x4* base;

    static TILE_DEVICE u32 offset(u32 row0, u32 piece0, u32 row, u32 piece) {
        const u32 corner = (piece0 / swizzle * Rows + row0) * swizzle;
        return corner + (row * swizzle + ((piece0 % swizzle + piece) ^ row / (8 / swizzle) % swizzle));
    }

    TILE_DEVICE u32x4* at(u32 row0, u32 piece0, u32 row, u32 piece) const {
        return base + offset(row0, piece0, row, piece);
    }
    TILE_DEVICE u32x4* at(u32 row, u32 piece) const { return at(0, piece, row, 0); }
};

// In LDS, for data that comes in strips: the same piece of eight rows lies together, as it does there.
template <int Rows, int Pieces>
struct BlockedTile {
    static constexpr int swizzle = 1, eight_rows = 8 * Pieces, next_piece = 8;
    static constexpr int extent = (Rows * Pieces + 63) / 64 * 64;

    u32x4* base;

    static TILE_DEVICE u32 offset(u32 row0, u32 piece0, u32 row, u32 piece) {
        return row0 * Pieces + piece0 * 8 + (row / 8 * eight_rows + piece * 8 + row % 8);
    }

    TILE_DEVICE u32x4* at(u32 row0, u32 piece0, u32 row, u32 piece) const {
        return base + offset(row0, piece0, row, piece);
    }
};

// In global memory: a stretch of K of weights that were shuffled into strips of 16 rows, whose pieces take
// turns. strip_of(i) is the start of the strip that holds the tile's rows from 16 * i.
template <class StripOf>
struct Strips {
    StripOf strip_of;
    int first_piece, end_piece;

    TILE_DEVICE bool holds(int piece) const { return piece < end_piece - first_piece; }

    // Past the end of K this repeats the last piece, for which the other operand has zeros.
    TILE_DEVICE const u32x4* at(u32 row0, u32 piece0, u32 row, u32 piece) const {
        const u32 along = min(first_piece + piece0 + piece, u32(end_piece - 1));
        const u32 bytes = (along * strip_rows + row % strip_rows) * u32(sizeof(u32x4));
        return reinterpret_cast<const u32x4*>(
            reinterpret_cast<const char*>(strip_of(row0 / strip_rows + row / strip_rows)) + bytes);
    }
};

template <class StripOf>
TILE_DEVICE Strips<StripOf> strips(StripOf strip_of, int first_piece, int end_piece) {
    return {strip_of, first_piece, end_piece};
}

}  // namespace tile
