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
    static constexpr bool needs_softmax_state = Activation<C>::needs_softmax_state;
    static constexpr int waves = C::threads / wave_size;

    struct Arguments {
        const X* x;
        float* values;
        i32* indices;
        i64 rows, cols, k, x_stride, out_stride;
        i64 grid_rows;  // rows that the whole grid covers at once
        // When blocks split a row, these pass results from the first launch to the second.
        Key* group_keys;
        SoftmaxState* softmax_states;
        i64 states_per_row;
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

    // Returns one key for a whole vector, and adds the vector to `softmax`. The key is that of its greatest
    // element as if in its last column, so it never exceeds that element's true key, and orders vectors the
    // same way. It costs far less than a key for each element.
    static TILE_DEVICE Key vector_key(const Part& part, u32 vector, SoftmaxState& softmax) {
        float x[C::vector];
        sweep_span<C::vector>([&](int i) { x[i] = to_float(part[i]); });
        float maximum = x[0];
        bool any_nan = false;
        sweep_span<C::vector>([&](int i) {
            maximum = fmax(maximum, x[i]);
            any_nan |= x[i] != x[i];
        });
        if constexpr (needs_softmax_state) {
            softmax.raise_max(maximum);
            sweep_span<C::vector>([&](int i) { softmax.add(x[i]); });
        }
        return K::of(maximum, any_nan, vector * C::vector + C::vector - 1);
    }

    static TILE_DEVICE void store_wave_softmax(SoftmaxState softmax, SoftmaxState* of_wave) {
        if constexpr (needs_softmax_state) {
            softmax = softmax.over_lanes<wave_size>();
            if (lane_id() == 0) of_wave[thread_id() / wave_size] = softmax;
        }
    }

    // The first wave writes a row from its sorted keys.
    static TILE_DEVICE void write(const Arguments& a, i64 row, const Key* best,
                                  const SoftmaxState* softmax_states, int count) {
        if (thread_id() >= wave_size) return;
        SoftmaxState softmax = SoftmaxState::empty();
        if constexpr (needs_softmax_state) {
            for (int i = lane_id(); i < count; i += wave_size) softmax.merge(softmax_states[i]);
            softmax = softmax.over_lanes<wave_size>();
        }
        constexpr int slots = max_k / wave_size;
        float value[slots], total = 0.0f;
        sweep_span<slots>([&](int s) {
            const int slot = s * wave_size + lane_id();
            value[s] =
                slot < int(a.k) ? Activation<C>::of(K::value(best[slot]), K::value(best[0]), softmax) : 0.0f;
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
