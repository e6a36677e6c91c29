// A two-dimensional tile, spread over the threads of a block.
#pragma once

#include "tile/vector.hpp"

namespace tile {

// One of a thread's own elements: its `row`-th row and its `col`-th column.
struct Index { int row, col; };

// Thread (a, b) holds rows r * ThreadsM + a and columns (q * ThreadsN + b) * Width + v,
// for r < RepeatM, q < RepeatN and v < Width. Neighbouring lanes hold neighbouring vectors.
template <int ThreadsM, int ThreadsN, int RepeatM, int RepeatN, int Width>
struct Distribution {
    static_assert(ThreadsM * ThreadsN % wave_size == 0, "a block is whole waves");

    static constexpr int threads_m = ThreadsM, threads_n = ThreadsN, threads = ThreadsM * ThreadsN;
    static constexpr int repeat_m = RepeatM, repeat_n = RepeatN, width = Width;
    static constexpr int block_m = RepeatM * ThreadsM, block_n = RepeatN * ThreadsN * Width;
    // What one thread holds.
    static constexpr int rows = RepeatM, cols = RepeatN * Width;

    // The same columns with one row a thread, for data that all rows share.
    using Row = Distribution<ThreadsM, ThreadsN, 1, RepeatN, Width>;
    // One repeat along the row.
    using Slice = Distribution<ThreadsM, ThreadsN, RepeatM, 1, Width>;

    static TILE_DEVICE int thread_m() { return ThreadsM == 1 ? 0 : u32(thread_id()) / ThreadsN; }
    static TILE_DEVICE int thread_n() { return ThreadsM == 1 ? thread_id() : u32(thread_id()) % ThreadsN; }

    // Where a thread's own row or column lies in the block's tile.
    static TILE_DEVICE int tile_row(int row) { return row * ThreadsM + thread_m(); }
    static TILE_DEVICE int tile_col(int col) {
        return (col / Width * ThreadsN + thread_n()) * Width + col % Width;
    }
};

// One thread's elements of a tile. They stay in registers as long as indices are constant after unrolling.
template <class T, class D>
struct Tile {
    using Element = T;
    using Distribution = D;

    Vector<T, D::width> vector[D::repeat_m][D::repeat_n];

    TILE_DEVICE T operator[](Index i) const { return vector[i.row][i.col / D::width][i.col % D::width]; }
    TILE_DEVICE void set(Index i, T value) { vector[i.row][i.col / D::width].set(i.col % D::width, value); }

    TILE_DEVICE Tile<T, typename D::Slice> slice(int repeat) const {
        Tile<T, typename D::Slice> part;
        TILE_UNROLL
        for (int r = 0; r < D::repeat_m; ++r) part.vector[r][0] = vector[r][repeat];
        return part;
    }
};

// A value for each of a thread's rows.
template <class T, int Rows>
struct PerRow {
    T value[Rows];

    TILE_DEVICE T& operator[](int row) { return value[row]; }
    TILE_DEVICE const T& operator[](int row) const { return value[row]; }
};

}  // namespace tile
