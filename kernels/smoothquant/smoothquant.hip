// y = x * smscale; yscale = max |y| / Q for each row or group; qy = y / yscale.
#include "groups.hpp"
#include "quantise.hpp"
#include "rows.hpp"

using namespace tile;

template <class C>
struct Smoothquant : Quantiser<C> {
    using Base = Quantiser<C>;
    using Base::accumulate, Base::load_hint, Base::load_smscale, Base::quantise, Base::smooth,
        Base::store_scales;
    using Arguments = typename Base::Arguments;
    using D = typename Base::D;
    using Maxima = typename Base::Maxima;
    using Loaded = Tile<typename C::X, D>;
    using Smscale = Tile<float, typename D::Row>;

    // Holds y.
    static TILE_DEVICE void finish(const Arguments& a, const Rows<C>& rows, const Loaded& x,
                                   const Smscale& s) {
        const auto y = smooth(x, s);
        Maxima amax = rows.edge_maxima();
        accumulate(amax, y);
        const auto by = store_scales(a, rows.first, amax);
        rows.store(rows.out, quantise(y, by));
        rows.store_edges(a, by);
    }

    // Holds x, which needs half the registers of y, and loads smscale twice, C::batch vectors at a time. The
    // second pass goes backwards, so the last batch is loaded only once.
    static TILE_DEVICE void finish_by_recomputing(const Arguments& a, const Rows<C>& rows, const Loaded& x) {
        constexpr int batches = (D::repeat_n + C::batch - 1) / C::batch;
        Tile<float, typename D::Slice> y[C::batch];
        const auto for_each_slice = [](int batch, auto body) {
            sweep_span<C::batch>([&](int i) {
                if (batch * C::batch + i < D::repeat_n) body(i, batch * C::batch + i);
            });
        };
        const auto compute = [&](int batch) {
            Tile<float, typename D::Slice::Row> s[C::batch];
            for_each_slice(batch, [&](int i, int q) { s[i] = load_smscale(rows.smscale.slice(q)); });
            pin_loads();
            for_each_slice(batch, [&](int i, int q) { y[i] = smooth(x.slice(q), s[i]); });
        };
        Maxima amax = rows.edge_maxima();
        sweep_span<batches>([&](int batch) {
            compute(batch);
            for_each_slice(batch, [&](int i, int) { accumulate(amax, y[i]); });
            pin_loads();
        });
        const auto by = store_scales(a, rows.first, amax);
        sweep_span<batches>([&](int done) {
            if (done) compute(batches - 1 - done);
            for_each_slice(batches - 1 - done,
                           [&](int i, int q) { rows.store(rows.out.slice(q), quantise(y[i], by)); });
        });
        rows.store_edges(a, by);
    }

    // Keeps the row in registers. A persistent block fetches its next rows while it quantises these.
    static TILE_DEVICE void one_pass(const Arguments& a) {
        Rows<C> rows(a, block_id() * D::block_m);
        const auto fetch = [&] {
            const Loaded x = rows.in.template load_zero_or_nearest<load_hint>();
            rows.in.move(a.grid_rows, 0);
            return x;
        };
        Loaded next = fetch();
        Smscale s;
        if constexpr (!C::recompute) s = load_smscale(rows.smscale);
        const auto use = [&](const Loaded& x) {
            if constexpr (C::persistent) pin_loads();
            if constexpr (C::recompute) finish_by_recomputing(a, rows, x);
            else finish(a, rows, x, s);
            rows.first += a.grid_rows;
            rows.out.move(a.grid_rows, 0);
        };
        if constexpr (C::persistent && has_load_counter) {
            // Two buffers take turns, in a loop with one exit. A copy from one to the other, or a second
            // exit, would make the compiler wait for all loads before it issues the next.
            while (rows.first + a.grid_rows < a.m) {
                const Loaded other = fetch();
                use(next);
                next = fetch();
                use(other);
            }
            if (rows.first < a.m) use(next);
        } else {
            do {
                const Loaded x = next;
                if constexpr (C::persistent) next = fetch();
                use(x);
            } while (C::persistent && rows.first < a.m);
        }
    }

    // Reads the row twice. The second pass goes backwards, to start on the data that was cached last.
    static TILE_DEVICE void two_pass(const Arguments& a) {
        const int steps = int((a.n + D::block_n - 1) / D::block_n);
        for (i64 first = block_id() * D::block_m; first < a.m; first += a.grid_rows) {
            Rows<C> rows(a, first);
            Maxima amax = rows.edge_maxima();
            for (int step = 0; step < steps; ++step) {
                accumulate(amax, smooth(rows.in.load_zero_or_nearest(), load_smscale(rows.smscale)));
                rows.move(D::block_n);
            }
            const auto by = store_scales(a, first, amax);
            for (int step = 0; step < steps; ++step) {
                rows.move(-D::block_n);
                const auto x = rows.in.template load_zero_or_nearest<load_hint>();
                rows.store(rows.out, quantise(smooth(x, load_smscale(rows.smscale)), by));
            }
            rows.store_edges(a, by);
            if constexpr (!C::persistent) break;
        }
    }
};

template <class C>
TILE_DEVICE void smoothquant(const typename Smoothquant<C>::Arguments& a) {
    if constexpr (C::group > 0) GroupQuantiser<C>::run(a);
    else if constexpr (C::two_pass) Smoothquant<C>::two_pass(a);
    else Smoothquant<C>::one_pass(a);
}
