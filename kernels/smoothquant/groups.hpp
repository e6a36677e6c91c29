// Quantises with a scale for each C::group columns of a row.
//
// Neighbouring lanes hold a group, so it needs no LDS and no barrier, and blocks tile the columns too.
#pragma once

#include "quantise.hpp"

namespace tile {

template <class C>
struct GroupQuantiser {
    using Base = Quantiser<C>;
    using D = typename Base::D;
    static constexpr int lanes = C::group / D::width;

    // The grid is tiles of rows by tiles of columns.
    static TILE_DEVICE void run(const typename Base::Arguments& a) {
        const i64 row = block_id() * D::block_m;
        const int col = int(block_id<1>()) * D::block_n;
        const auto x = window<D, C::pad_n>(a.x, a.m, a.n, a.x_stride, row, col)
                           .template load_zero_or_nearest<Base::load_hint>();
        const auto y = Base::smooth(x, Base::load_smscale(row_window<D, C::pad_n>(a.smscale, a.n, col)));
        const auto out = window<D, C::pad_n>(a.qy, a.m, a.n, a.y_stride, row, col);
        sweep_span<D::repeat_n>([&](int q) {
            typename Base::Maxima amax{};
            Base::accumulate(amax, y.slice(q));
            typename Base::Divisors by;
            sweep_span<D::rows>([&](int r) {
                by[r] = Base::divisor_for(a, reduce_lanes<lanes>(bit_cast<u32>(amax[r]), Max{}));
                const i64 group = (row + D::tile_row(r)) * (u32(a.n) / C::group) +
                                  u32(col + D::tile_col(q * D::width)) / C::group;
                if (D::thread_n() % lanes == 0 && out.inside(r, q)) a.yscale[group] = by[r].yscale;
            });
            out.slice(q).template store<Base::store_hint>(Base::quantise(y.slice(q), by));
        });
    }
};

}  // namespace tile
