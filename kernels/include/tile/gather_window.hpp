// A tile-sized view of rows that can each lie anywhere in global memory, such as rows chosen by an index.
#pragma once

#include "tile/sweep.hpp"

namespace tile {

// Holds the address of each of this thread's rows. `r` counts those rows, and `col` counts elements from the
// start of a row.
//
// Unlike Window it tests no bounds, because a branch around a load makes the compiler wait for earlier
// accesses. The caller points a row or column that does not exist at one that does.
template <class T, class D>
struct GatherWindow {
    using Part = Vector<without_const<T>, D::width>;

    T* start[D::rows];

    TILE_DEVICE T* address(int r, int col) const { return start[r] + col; }

    template <Cache Hint = Cache::keep>
    TILE_DEVICE Part load(int r, int col) const {
        return Part::template load<Hint>(address(r, col));
    }

    template <Cache Hint = Cache::keep>
    TILE_DEVICE void store(int r, int col, const Part& part) const {
        part.template store<Hint>(address(r, col));
    }
};

// The window in which this thread's r-th row, which is row D::tile_row(r) of the tile, starts at start_of(r).
template <class D, class StartOf>
TILE_DEVICE auto gather_window(StartOf start_of) {
    GatherWindow<without_pointer<decltype(start_of(0))>, D> view;
    sweep_span<D::rows>([&](int r) { view.start[r] = start_of(r); });
    return view;
}

}  // namespace tile
