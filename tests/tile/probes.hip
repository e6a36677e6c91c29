// Small kernels that each show one part of the tile library.
#include "tile/tile.hpp"

using namespace tile;

template <class In, class Out>
struct Arguments {
    const In* in;
    Out* out;
    i64 rows, cols;
};

template <class C>
using Shape = Distribution<C::threads_m, C::threads / C::threads_m, C::repeat_m, C::repeat_n, C::width>;

template <class C>
TILE_DEVICE void convert(const Arguments<typename C::In, typename C::Out>& a) {
    using D = Distribution<1, C::threads, 1, 1, 4>;
    const int col = block_id() * D::block_n;
    const auto x = window<D>(a.in, 1, a.cols, 0, 0, col).load();
    const auto wide = transform(x, [&](Index i) { return to_float(x[i]); });
    window<D>(a.out, 1, a.cols, 0, 0, col).store(narrow<typename C::Out>(wide));
}

// Each element becomes 1000 * (the access that handed it over) + (its place among that access's arguments).
template <class C>
TILE_DEVICE void unpack_order(const Arguments<float, float>& a) {
    using D = Shape<C>;
    Tile<float, D> marks;
    int access = 0;
    auto steps = sweeper<C::unpack_m, C::unpack_n>(marks, [&](auto... index) {
        int place = 0;
        (marks.set(index, 1000.0f * access + place++), ...);
    });
    // Backwards, to show that accesses can be issued singly and in any order.
    TILE_UNROLL
    for (int i = steps.accesses - 1; i >= 0; --i) {
        access = i;
        steps.issue(i);
    }
    window<D>(a.out, a.rows, a.cols, a.cols, 0).store(marks);
}

// Sums each row, padded with ones, as the window moves along it.
template <class C>
TILE_DEVICE void row_sums(const Arguments<float, float>& a) {
    using D = Shape<C>;
    const i64 row = block_id() * D::block_m;
    auto in = window<D>(a.in, a.rows, a.cols, a.cols, row);
    PerRow<float, D::rows> total{};
    for (i64 col = 0; col < a.cols; col += D::block_n) {
        const auto x = in.load(1.0f);
        PerRow<float, D::rows> sums{};
        sweep_span<D::rows>([&](int r) {
            sweep_span<D::cols, 2>([&](int left, int right) { sums[r] += x[{r, left}] + x[{r, right}]; });
        });
        sums = reduce_rows<D>(sums, Sum{});
        sweep_span<D::rows>([&](int r) { total[r] += sums[r]; });
        in.move(0, D::block_n);
    }
    store_per_row<D>(a.out, a.rows, row, total);
}

// Copies a matrix one tile wide with its rows reversed. Threads past the last row repeat that row.
template <class C>
TILE_DEVICE void reverse_rows(const Arguments<float, float>& a) {
    using D = Shape<C>;
    const auto row = [&](int r) { return min(block_id() * D::block_m + D::tile_row(r), a.rows - 1); };
    const auto in = gather_window<D>([&](int r) { return a.in + (a.rows - 1 - row(r)) * a.cols; });
    const auto out = gather_window<D>([&](int r) { return a.out + row(r) * a.cols; });
    sweep_span<D::rows>([&](int r) {
        sweep_span<D::repeat_n>([&](int q) {
            const int col = D::tile_col(q * D::width);
            out.store(r, col, in.load(r, col));
        });
    });
}

template <class C>
TILE_DEVICE void narrow_within_range(const Arguments<float, typename C::Out>& a) {
    const i64 first = (block_id() * C::threads + thread_id()) * 4;
    if (first < a.cols)
        narrow_in_range<typename C::Out>(Vector<float, 4>::load(a.in + first)).store(a.out + first);
}
