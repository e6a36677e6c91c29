// y = x * smscale; yscale = max |y| / Q for each row; qy = y / yscale.
#include "tile/tile.hpp"

using namespace tile;

template <class C>
struct Smoothquant {
    using X = typename C::X;
    using Q = typename C::Q;
    using D =
        Distribution<C::thread_per_block_m, C::thread_per_block_n, C::repeat_m, C::repeat_n, C::vector_n>;
    using Rows = PerRow<float, D::rows>;

    static constexpr Cache load_hint = C::stream_loads ? Cache::stream : Cache::keep;
    static constexpr Cache store_hint = C::stream_stores ? Cache::stream : Cache::keep;
    static constexpr Round rounding = C::nearest ? Round::nearest : Round::truncate;

    struct Arguments {
        const X* x;
        const float* smscale;
        Q* qy;
        float* yscale;
        i64 m, n, x_stride, y_stride;
        i64 grid_rows;  // rows that the whole grid covers at once
    };

    template <class Part>
    static TILE_DEVICE Tile<float, Part> smooth(const Tile<X, Part>& x,
                                                const Tile<float, typename Part::Row>& s) {
        return transform(x, [&](Index i) { return to_float(x[i]) * s[{0, i.col}]; });
    }

    template <class Part>
    static TILE_DEVICE void accumulate(Rows& amax, const Tile<float, Part>& y) {
        if constexpr (C::max3 && Part::cols % 2 == 0)
            sweep<1, 2>(
                y, [&](Index a, Index b) { amax[a.row] = fmax(fmax(fabs(y[a]), fabs(y[b])), amax[a.row]); });
        else sweep(y, [&](Index i) { amax[i.row] = fmax(fabs(y[i]), amax[i.row]); });
    }

    // Divides by a row's scale with three multiplications an element: the reciprocal's estimate, refined
    // once.
    struct Divisor {
        float prescale, scale, reciprocal;

        TILE_DEVICE float divide(float y) const {
            y *= prescale;
            const float estimate = y * reciprocal;
            return fma(fma(-estimate, scale, y), reciprocal, estimate);
        }
    };
    using Divisors = PerRow<Divisor, D::rows>;

    static TILE_DEVICE Divisors store_scales(const Arguments& a, i64 row, const Rows& amax) {
        // Non-negative floats order as their bits do, and integers have the faster reduction.
        const auto reduced = reduce_rows<D>(bit_cast<PerRow<u32, D::rows>>(amax), Max{});
        Rows scales;
        Divisors divisors;
        sweep_span<D::rows>([&](int r) {
            // The reciprocal of a tiny scale would overflow, so it and y are first multiplied by 2^64.
            const bool tiny = bit_cast<float>(reduced[r]) < 0x1p-64f;
            const float prescale = tiny ? 0x1p64f : 1.0f;
            const float scale = bit_cast<float>(reduced[r]) * prescale / (same<Q, i8> ? 127.0f : fp8_max);
            scales[r] = tiny ? scale * 0x1p-64f : scale;
            divisors[r] = {prescale, scale, scale > 0.0f ? fast_rcp(scale) : 0.0f};
        });
        store_per_row<D>(a.yscale, a.m, row, scales);
        return divisors;
    }

    template <class Part>
    static TILE_DEVICE Tile<Q, Part> quantise(const Tile<float, Part>& y, const Divisors& by) {
        return narrow<Q, rounding>(transform(y, [&](Index i) { return by[i.row].divide(y[i]); }));
    }

    // Keeps the row in registers: as y, or with `recompute` as x, which needs half as many.
    static TILE_DEVICE void one_pass(const Arguments& a) {
        i64 row = block_id() * D::block_m;
        auto in = window<D, C::pad_n>(a.x, a.m, a.n, a.x_stride, row);
        auto out = window<D, C::pad_n>(a.qy, a.m, a.n, a.y_stride, row);
        const auto smscale = row_window<D, C::pad_n>(a.smscale, a.n);
        auto next = in.template load<load_hint>();
        Tile<float, typename D::Row> s;
        if constexpr (!C::recompute) s = smscale.load();
        do {
            const auto x = next;
            if constexpr (C::persistent) {
                in.move(a.grid_rows, 0);
                next = in.template load<load_hint>();
            }
            Rows amax{};
            if constexpr (C::recompute) {
                const auto y = [&](int q) { return smooth(x.slice(q), smscale.slice(q).load()); };
                sweep_span<D::repeat_n>([&](int q) { accumulate(amax, y(q)); });
                const auto by = store_scales(a, row, amax);
                sweep_span<D::repeat_n>(
                    [&](int q) { out.slice(q).template store<store_hint>(quantise(y(q), by)); });
            } else {
                const auto y = smooth(x, s);
                accumulate(amax, y);
                out.template store<store_hint>(quantise(y, store_scales(a, row, amax)));
            }
            out.move(a.grid_rows, 0);
            row += a.grid_rows;
        } while (C::persistent && row < a.m);
    }

    // Reads the row twice. The second pass goes backwards, to start on the data that was cached last.
    static TILE_DEVICE void two_pass(const Arguments& a) {
        const int steps = int((a.n + D::block_n - 1) / D::block_n);
        for (i64 row = block_id() * D::block_m; row < a.m; row += a.grid_rows) {
            auto in = window<D, C::pad_n>(a.x, a.m, a.n, a.x_stride, row);
            auto smscale = row_window<D, C::pad_n>(a.smscale, a.n);
            Rows amax{};
            for (int step = 0; step < steps; ++step) {
                accumulate(amax, smooth(in.load(), smscale.load()));
                in.move(0, D::block_n);
                smscale.move(0, D::block_n);
            }
            const auto by = store_scales(a, row, amax);
            auto out = window<D, C::pad_n>(a.qy, a.m, a.n, a.y_stride, row, steps * D::block_n);
            for (int step = 0; step < steps; ++step) {
                in.move(0, -D::block_n);
                smscale.move(0, -D::block_n);
                out.move(0, -D::block_n);
                out.template store<store_hint>(
                    quantise(smooth(in.template load<load_hint>(), smscale.load()), by));
            }
            if constexpr (!C::persistent) break;
        }
    }
};

template <class C>
TILE_DEVICE void smoothquant(const typename Smoothquant<C>::Arguments& a) {
    if constexpr (C::two_pass) Smoothquant<C>::two_pass(a);
    else Smoothquant<C>::one_pass(a);
}
