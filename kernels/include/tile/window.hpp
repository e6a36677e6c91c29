// A tile-sized view of a row-major matrix in global memory, which can hang over its edges and move.
#pragma once

#include "tile/reduce.hpp"

namespace tile {

// Bounds are tested for each vector, so the matrix's width and stride are multiples of D::width.
// Without PadN the caller promises that the window never hangs over the last column.
// Without Aligned a vector may start at any element, and is accessed an element at a time.
template <class T, class D, bool PadN = true, bool Aligned = true>
struct Window {
    using Element = without_const<T>;
    using Part = Vector<Element, D::width>;

    // `first` is this thread's first element, and the rows and columns left are counted from it.
    T* first;
    i64 stride;
    i64 rows_left;
    int cols_left;

    TILE_DEVICE void move(i64 rows, int cols) {
        first += rows * stride + cols;
        rows_left -= rows;
        cols_left -= cols;
    }

    TILE_DEVICE Window<T, typename D::Slice, PadN, Aligned> slice(int repeat) const {
        const int cols = repeat * D::Slice::block_n;
        return {first + cols, stride, rows_left, cols_left - cols};
    }

    TILE_DEVICE Window<T, D, PadN, false> unaligned() const { return {first, stride, rows_left, cols_left}; }

    TILE_DEVICE bool inside(int r, int q) const {
        return r * D::threads_m < rows_left && (!PadN || q * D::Slice::block_n < cols_left);
    }

    TILE_DEVICE T* address(int r, int q) const {
        return first + r * D::threads_m * stride + q * D::Slice::block_n;
    }

    // Elements outside the matrix read as `padding`.
    template <Cache Hint = Cache::keep>
    TILE_DEVICE Tile<Element, D> load(Element padding = {}) const {
        Tile<Element, D> loaded;
        TILE_UNROLL
        for (int r = 0; r < D::repeat_m; ++r) {
            TILE_UNROLL
            for (int q = 0; q < D::repeat_n; ++q) {
                loaded.vector[r][q] = Part::filled(padding);
                if (inside(r, q)) loaded.vector[r][q] = load_part<Hint>(address(r, q));
            }
        }
        return loaded;
    }

    // A vector outside the matrix reads as zeros or as the nearest one inside, whichever needs no branch. A
    // branch around a load makes the compiler wait for all earlier loads.
    template <Cache Hint = Cache::keep>
    TILE_DEVICE Tile<Element, D> load_zero_or_nearest() const {
        if constexpr (!has_load_counter) return load<Hint>();
        Tile<Element, D> loaded;
        TILE_UNROLL
        for (int r = 0; r < D::repeat_m; ++r) {
            const T* row = first + min<i64>(r * D::threads_m, rows_left - 1) * stride;
            TILE_UNROLL
            for (int q = 0; q < D::repeat_n; ++q) {
                const int col = q * D::Slice::block_n;
                loaded.vector[r][q] = load_part<Hint>(row + (PadN ? min(col, cols_left - D::width) : col));
            }
        }
        return loaded;
    }

    // Elements outside the matrix are dropped.
    template <Cache Hint = Cache::keep>
    TILE_DEVICE void store(const Tile<Element, D>& source) const {
        TILE_UNROLL
        for (int r = 0; r < D::repeat_m; ++r) {
            TILE_UNROLL
            for (int q = 0; q < D::repeat_n; ++q)
                if (inside(r, q)) store_part<Hint>(address(r, q), source.vector[r][q]);
        }
    }

private:
    template <Cache Hint>
    static TILE_DEVICE Part load_part(const T* at) {
        if constexpr (Aligned) return Part::template load<Hint>(at);
        Part part{};
        TILE_UNROLL
        for (int i = 0; i < D::width; ++i) part.set(i, Vector<Element, 1>::template load<Hint>(at + i)[0]);
        return part;
    }

    template <Cache Hint>
    static TILE_DEVICE void store_part(T* at, const Part& part) {
        if constexpr (Aligned) return part.template store<Hint>(at);
        TILE_UNROLL
        for (int i = 0; i < D::width; ++i) Vector<Element, 1>::filled(part[i]).template store<Hint>(at + i);
    }
};

// The window on a rows x cols matrix whose top left corner is at (row, col).
template <class D, bool PadN = true, class T>
TILE_DEVICE Window<T, D, PadN> window(T* matrix, i64 rows, i64 cols, i64 stride, i64 row, int col = 0) {
    Window<T, D, PadN> view{matrix, stride, rows, int(cols)};
    view.move(row + D::tile_row(0), col + D::tile_col(0));
    return view;
}

// The window on a vector that every row of a tile shares. Index what it loads with {0, col}.
template <class D, bool PadN = true, class T>
TILE_DEVICE Window<T, typename D::Row, PadN> row_window(T* vector, i64 cols, int col = 0) {
    Window<T, typename D::Row, PadN> view{vector, 0, 1, int(cols)};
    view.move(0, col + D::tile_col(0));
    return view;
}

// Stores one value for each row of the tile that starts at `row`.
template <class D, class T>
TILE_DEVICE void store_per_row(T* vector, i64 rows, i64 row, const PerRow<T, D::rows>& values) {
    TILE_UNROLL
    for (int r = 0; r < D::rows; ++r)
        if (D::thread_n() == 0 && row + D::tile_row(r) < rows) vector[row + D::tile_row(r)] = values[r];
}

}  // namespace tile
