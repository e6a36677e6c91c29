// The arithmetic of smoothquant, on tiles in registers.
#pragma once

#include "tile/tile.hpp"

namespace tile {

template <class C>
struct Quantiser {
    using X = typename C::X;
    using Q = typename C::Q;
    using D =
        Distribution<C::thread_per_block_m, C::thread_per_block_n, C::repeat_m, C::repeat_n, C::vector_n>;
    using Maxima = PerRow<float, D::rows>;

    static constexpr Cache load_hint = C::stream_loads ? Cache::stream : Cache::keep;
    static constexpr Cache store_hint = C::stream_stores ? Cache::stream : Cache::keep;

    struct Arguments {
        const X* x;
        const float* smscale;
        Q* qy;
        float* yscale;
        i64 m, n, x_stride, y_stride;
        i64 grid_rows;  // rows that the whole grid covers at once
        float out_max;
    };

    template <class Part, class Body>
    static TILE_DEVICE void for_each_vector(Body body) {
        sweep_span<Part::repeat_m>([&](int r) { sweep_span<Part::repeat_n>([&](int q) { body(r, q); }); });
    }

    // Without C::smooth there is no smscale, and the compiler drops the multiplications by one.
    template <class View>
    static TILE_DEVICE auto load_smscale(const View& smscale) {
        if constexpr (C::smooth) return smscale.load_zero_or_nearest();
        else return transform(decltype(smscale.load()){}, [](Index) { return 1.0f; });
    }

    template <class Part>
    static TILE_DEVICE Tile<float, Part> smooth(const Tile<X, Part>& x,
                                                const Tile<float, typename Part::Row>& s) {
        Tile<float, Part> y;
        for_each_vector<Part>([&](int r, int q) {
            y.vector[r][q] =
                elementwise([](auto a, auto b) { return a * b; }, to_float(x.vector[r][q]), s.vector[0][q]);
        });
        return y;
    }

    template <class Part>
    static TILE_DEVICE void accumulate(Maxima& amax, const Tile<float, Part>& y) {
        if constexpr (C::max3 && Part::cols % 2 == 0)
            sweep<1, 2>(
                y, [&](Index a, Index b) { amax[a.row] = fmax(fmax(fabs(y[a]), fabs(y[b])), amax[a.row]); });
        else sweep(y, [&](Index i) { amax[i.row] = fmax(fabs(y[i]), amax[i.row]); });
    }

    // Divides by a row's scale with three multiplications an element: the reciprocal's estimate, refined
    // once.
    struct Divisor {
        float prescale, scale, reciprocal;
        float yscale;  // the scale without the prescale

        template <class Floats>
        TILE_DEVICE Floats operator()(Floats y) const {
            y *= prescale;
            const Floats estimate = y * reciprocal;
            return fma(fma(-estimate, Floats(scale), y), Floats(reciprocal), estimate);
        }
    };
    using Divisors = PerRow<Divisor, D::rows>;

    // Takes the greatest magnitude as its bits. Non-negative floats order as those do, and integers have the
    // faster reductions.
    static TILE_DEVICE Divisor divisor_for(const Arguments& a, u32 amax) {
        // The reciprocal of a tiny scale would overflow, so it and y are first multiplied by 2^64.
        const bool tiny = bit_cast<float>(amax) < 0x1p-64f;
        const float prescale = tiny ? 0x1p64f : 1.0f, scale = bit_cast<float>(amax) * prescale / a.out_max;
        // A value has the same bits in OCP as half of it has in FNUZ.
        constexpr float halving = C::ocp && !fp8_is_ocp ? 0.5f : 1.0f;
        return {prescale * halving, scale, scale > 0.0f ? fast_rcp(scale) : 0.0f,
                tiny ? scale * 0x1p-64f : scale};
    }

    static TILE_DEVICE Divisors store_scales(const Arguments& a, i64 row, const Maxima& amax) {
        const auto reduced = reduce_rows<D>(bit_cast<PerRow<u32, D::rows>>(amax), Max{});
        PerRow<float, D::rows> scales;
        Divisors divisors;
        sweep_span<D::rows>([&](int r) {
            divisors[r] = divisor_for(a, reduced[r]);
            scales[r] = divisors[r].yscale;
        });
        store_per_row<D>(a.yscale, a.m, row, scales);
        return divisors;
    }

    // No quotient exceeds the type's greatest value by more than a rounding, so none needs saturating.
    template <class Part>
    static TILE_DEVICE Tile<Q, Part> quantise(const Tile<float, Part>& y, const Divisors& by) {
        constexpr Round rounding = C::nearest ? Round::nearest : Round::truncate;
        Tile<Q, Part> result;
        for_each_vector<Part>([&](int r, int q) {
            result.vector[r][q] = narrow_in_range<Q, rounding>(elementwise(by[r], y.vector[r][q]));
        });
        return result;
    }
};

}  // namespace tile
