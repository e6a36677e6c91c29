// What the pipelines share: their arguments, and how a row is read and its result written.
#pragma once

#include "keys.hpp"

namespace topk {

inline constexpr int max_k = 64;

template <class C>
struct Common {
    using X = typename C::X;
    // What the keys are made of: the elements, or a router's scores.
    using Ranked = select<C::routed, float, X>;
    using K = Keys<Ranked, C::long_keys>;
    using Key = typename K::Key;
    // A vector's key has its index in place of a column, so it may be short where the elements' are long.
    using VectorKeys = Keys<Ranked, C::long_vector_keys>;
    using VectorKey = typename VectorKeys::Key;
    using Part = Vector<X, C::vector>;
    using RankedPart = Vector<Ranked, C::vector>;
    static constexpr bool needs_softmax_state = Activation<C>::needs_softmax_state;
    static constexpr int waves = C::threads / wave_size;

    struct Arguments {
        const X* x;
        const float* bias;
        float* values;
        typename C::Column* indices;
        float scale;
        i64 rows, cols, k, x_stride, out_stride;
        i64 grid_rows;  // rows that the whole grid covers at once
        // When blocks split a row, these pass results from the first launch to the second.
        VectorKey* group_keys;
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
            if constexpr (!has_load_counter) {
                if (vector < vectors) part = Part::load(first + vector * C::vector);
            } else {
                // A branch around the load would make the compiler wait for all earlier loads.
                const Part nearest = Part::load(first + min(vector, vectors - 1) * C::vector);
                const u32 inside = vector < vectors ? ~0u : 0u;
                sweep_span<Part::words>(
                    [&](int w) { part.word[w] ^= (part.word[w] ^ nearest.word[w]) & inside; });
            }
            return part;
        }
    };

    static TILE_DEVICE Key key_of(const RankedPart& part, u32 vector, int i) {
        return K::of(to_float(part[i]), vector * C::vector + i);
    }

    // A vector's greatest element, or NaN if it has one.
    static TILE_DEVICE float greatest_of(const RankedPart& part) {
        if constexpr (has_pair_max && sizeof(Ranked) == 2 && C::vector > 1) {
            Vector<X, 2> pair{part.word[0]};
            sweep_span<Part::words - 1>(
                [&](int w) { pair.word[0] = pair_max(X{}, pair.word[0], part.word[w + 1]); });
            pair.word[0] = pair_max(X{}, pair.word[0], pair.word[0] << 16);
            return to_float(pair[1]);
        } else {
            float greatest = to_float(part[0]);
            bool any_nan = false;
            sweep_span<C::vector>([&](int i) {
                const float x = to_float(part[i]);
                greatest = fmax(greatest, x);
                any_nan |= x != x;
            });
            // A router's scores are never NaN.
            return any_nan && !C::routed ? quiet_nan() : greatest;
        }
    }

    // Returns one key for a whole vector, which orders vectors as their greatest elements are ordered, and
    // adds the vector to `softmax`. It costs far less than a key for each element.
    static TILE_DEVICE VectorKey vector_key(const RankedPart& part, u32 vector, SoftmaxState& softmax) {
        const float greatest = greatest_of(part);
        if constexpr (needs_softmax_state && !C::routed) {
            softmax.raise_max(greatest);
            sweep_span<C::vector>([&](int i) { softmax.add(to_float(part[i])); });
        }
        return VectorKeys::of(greatest, vector);
    }

    // The least key that the greatest element of a vector can have.
    static TILE_DEVICE Key least_key_of(VectorKey key) {
        return K::of(VectorKeys::value(key), VectorKeys::col(key) * C::vector + C::vector - 1);
    }

    static TILE_DEVICE void store_wave_softmax(SoftmaxState softmax, SoftmaxState* of_wave) {
        if constexpr (needs_softmax_state) {
            softmax = softmax.over_lanes<wave_size>();
            if (lane_id() == 0) of_wave[thread_id() / wave_size] = softmax;
        }
    }

    static TILE_DEVICE float scaled(const Arguments& a, float value) {
        return C::scaled ? value * a.scale : value;
    }

    // Lanes write a row whose winner number q * Lanes + lane has the key own[q] and the value value_of(q).
    template <int Lanes, int Share, class ValueOf>
    static TILE_DEVICE void write_from_lanes(const Arguments& a, i64 row, int lane, const Key (&own)[Share],
                                             ValueOf value_of) {
        const int k = int(a.k);
        float value[Share], total = 0.0f;
        sweep_span<Share>([&](int q) {
            value[q] = value_of(q);
            total += q * Lanes + lane < k ? value[q] : 0.0f;
        });
        if constexpr (C::renormalize) total = reduce_lanes<Lanes>(total, Sum{});
        sweep_span<Share>([&](int q) {
            const int slot = q * Lanes + lane;
            if (slot >= k || row >= a.rows) return;
            a.values[row * a.out_stride + slot] = scaled(a, C::renormalize ? value[q] / total : value[q]);
            a.indices[row * a.out_stride + slot] = K::col(own[q]);
        });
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
            a.values[row * a.out_stride + slot] = scaled(a, C::renormalize ? value[s] / total : value[s]);
            a.indices[row * a.out_stride + slot] = K::col(best[slot]);
        });
    }
};

template <class C>
using Arguments = typename Common<C>::Arguments;

}  // namespace topk
