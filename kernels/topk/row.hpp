// What the pipelines share: their arguments, and how a row is read and its result written.
#pragma once

#include "keys.hpp"

namespace topk {

inline constexpr int max_k = 64;

template <class C>
struct Common {
    using X = typename C::X;
    using K = Keys<X, C::long_keys>;
    using Key = typename K::Key;
    using Part = Vector<X, C::vector>;
    static constexpr bool needs_mass = Activation<C>::needs_mass;
    static constexpr int waves = C::threads / wave_size;

    struct Arguments {
        const X* x;
        float* values;
        i32* indices;
        i64 rows, cols, k, x_stride, out_stride;
        i64 grid_rows;    // rows that the whole grid covers at once
        Key* group_keys;  // this and `masses` go from the first launch of a split row to the second
        Mass* masses;
        i64 masses_per_row;
    };

    // A row, counted in vectors.
    struct Row {
        const X* first;
        u32 vectors;

        static TILE_DEVICE Row of(const Arguments& a, i64 row) {
            return {a.x + row * a.x_stride, u32(a.cols) / C::vector};
        }

        TILE_DEVICE Part load(u32 vector) const {
            Part part = Part::filled(minus_infinity<X>());
            if (vector < vectors) part = Part::load(first + vector * C::vector);
            return part;
        }
    };

    static TILE_DEVICE Key key_of(const Part& part, u32 vector, int i) {
        return K::of(to_float(part[i]), vector * C::vector + i);
    }

    // The key that the vector's greatest element would have in its last column: never more than its real one,
    // and in the same order among vectors. It costs far less than a key for each element.
    static TILE_DEVICE Key summarise(const Part& part, u32 vector, Mass& mass) {
        float x[C::vector];
        sweep_span<C::vector>([&](int i) { x[i] = to_float(part[i]); });
        float top = x[0];
        bool any_nan = false;
        sweep_span<C::vector>([&](int i) {
            top = fmax(top, x[i]);
            any_nan |= x[i] != x[i];
        });
        if constexpr (needs_mass) {
            mass.raise(top);
            sweep_span<C::vector>([&](int i) { mass.add(x[i]); });
        }
        return K::of(top, any_nan, vector * C::vector + C::vector - 1);
    }

    static TILE_DEVICE void publish(Mass mass, Mass* of_wave) {
        if constexpr (needs_mass) {
            mass = mass.over_lanes<wave_size>();
            if (lane_id() == 0) of_wave[thread_id() / wave_size] = mass;
        }
    }

    // The first wave writes a row from its sorted keys.
    static TILE_DEVICE void write(const Arguments& a, i64 row, const Key* best, const Mass* masses,
                                  int count) {
        if (thread_id() >= wave_size) return;
        Mass mass = Mass::none();
        if constexpr (needs_mass) {
            for (int i = lane_id(); i < count; i += wave_size) mass.merge(masses[i]);
            mass = mass.over_lanes<wave_size>();
        }
        constexpr int slots = max_k / wave_size;
        float value[slots], total = 0.0f;
        sweep_span<slots>([&](int s) {
            const int slot = s * wave_size + lane_id();
            value[s] =
                slot < int(a.k) ? Activation<C>::of(K::value(best[slot]), K::value(best[0]), mass) : 0.0f;
            total += value[s];
        });
        if constexpr (C::renormalize) total = reduce_lanes<wave_size>(total, Sum{});
        sweep_span<slots>([&](int s) {
            const int slot = s * wave_size + lane_id();
            if (slot >= int(a.k)) return;
            a.values[row * a.out_stride + slot] = C::renormalize ? value[s] / total : value[s];
            a.indices[row * a.out_stride + slot] = K::col(best[slot]);
        });
    }
};

template <class C>
using Arguments = typename Common<C>::Arguments;

}  // namespace topk
