// A block's windows on x, smscale and qy.
//
// With C::peel, vectors need not divide the row or the strides. The windows then cover the body of a row,
// where the vectors of x are aligned, and the first threads each take one element of its edges:
//
//   | head | vector | vector | ... | vector | tail |
#pragma once

#include "quantise.hpp"

namespace tile {

template <class C>
struct Rows {
    using Base = Quantiser<C>;
    using X = typename C::X;
    using Q = typename C::Q;
    using D = typename Base::D;
    using Edge = Distribution<D::threads_m, D::threads_n, 1, 1, 1>;
    static_assert(!C::peel || (D::rows == 1 && C::pad_n && !C::persistent));

    i64 first;
    Window<const X, D, C::pad_n> in;
    Window<const float, typename D::Row, C::pad_n, !C::peel> smscale;
    Window<Q, D, C::pad_n> out;
    // Threads beyond the edges' elements read the row's last element again.
    int edge_col;
    bool owns_edge;
    Tile<X, Edge> edge_x;
    Tile<float, Edge> edge_smscale;

    TILE_DEVICE Rows(const typename Base::Arguments& a, i64 first) : first(first) {
        int head = 0, body = int(a.n);
        if constexpr (C::peel) {
            const i64 row = first + D::thread_m();
            const X* start = a.x + min(row, a.m - 1) * a.x_stride;
            head = -u32(reinterpret_cast<u64>(start) / sizeof(X)) % D::width;
            body = u32(a.n - head) / D::width * D::width;
            const int col = D::thread_n() + (D::thread_n() < head ? 0 : body);
            owns_edge = row < a.m && col < a.n;
            edge_col = min(col, int(a.n) - 1);
            edge_x.vector[0][0] = Vector<X, 1>::load(start + edge_col);
            edge_smscale.set({0, 0}, C::smooth ? a.smscale[edge_col] : 1.0f);
        }
        in = window<D, C::pad_n>(a.x + head, a.m, body, a.x_stride, first);
        out = window<D, C::pad_n>(a.qy + head, a.m, body, a.y_stride, first);
        if constexpr (C::peel) smscale = row_window<D>(a.smscale + head, body).unaligned();
        else smscale = row_window<D, C::pad_n>(a.smscale, body);
    }

    TILE_DEVICE void move(int cols) {
        in.move(0, cols);
        smscale.move(0, cols);
        out.move(0, cols);
    }

    // `to` is `out` or a slice of it. Its vectors are aligned if x and qy are offset alike, as dense tensors
    // are.
    template <class To, class Part>
    static TILE_DEVICE void store(const To& to, const Tile<Q, Part>& values) {
        if (C::peel && reinterpret_cast<u64>(to.first) % D::width) to.unaligned().store(values);
        else to.template store<Base::store_hint>(values);
    }

    TILE_DEVICE typename Base::Maxima edge_maxima() const {
        typename Base::Maxima amax{};
        if constexpr (C::peel) Base::accumulate(amax, Base::smooth(edge_x, edge_smscale));
        return amax;
    }

    TILE_DEVICE void store_edges(const typename Base::Arguments& a, const typename Base::Divisors& by) const {
        if constexpr (C::peel) {
            const auto value = Base::quantise(Base::smooth(edge_x, edge_smscale), by).vector[0][0];
            if (owns_edge) value.store(a.qy + (first + D::thread_m()) * a.y_stride + edge_col);
        }
    }
};

}  // namespace tile
