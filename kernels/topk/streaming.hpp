// Streaming arg-max: k rounds, each of which finds the greatest key under the last one.
#pragma once

#include "router.hpp"

namespace topk {

// CK's pipeline: a row stays in the registers of some lanes of one wave.
template <class C>
struct WavePipeline {
    using Base = Common<C>;
    using K = typename Base::K;
    using Key = typename Base::Key;
    static constexpr int lanes = C::lanes_per_row;
    using D = Distribution<C::threads / lanes, lanes, C::issues_per_col, C::issues_per_row, C::vector>;
    using Loaded = Tile<typename C::X, D>;

    static TILE_DEVICE PerRow<SoftmaxState, D::rows> softmax_states_of(const Loaded& x) {
        PerRow<SoftmaxState, D::rows> softmax;
        sweep_span<D::rows>([&](int r) {
            softmax[r] = SoftmaxState::empty();
            if constexpr (Base::needs_softmax_state) {
                sweep_span<D::cols>(
                    [&](int c) { softmax[r].maximum = fmax(softmax[r].maximum, to_float(x[{r, c}])); });
                softmax[r].maximum = reduce_lanes<lanes>(softmax[r].maximum, Max{});
                sweep_span<D::cols>([&](int c) { softmax[r].add(to_float(x[{r, c}])); });
                softmax[r].sum = reduce_lanes<lanes>(softmax[r].sum, Sum{});
            }
        });
        return softmax;
    }

    static TILE_DEVICE Key greatest_below(Key limit, const Key (&keys)[D::cols]) {
        MaxBelow<Key> next{limit};
        sweep_span<D::cols>([&](int c) { next.add(keys[c]); });
        return limit + max_over_lanes<lanes>(next.wrapped);
    }

    static TILE_DEVICE void select(const Arguments<C>& a, i64 first_row, const Loaded& x) {
        Key keys[D::rows][D::cols];
        sweep(x, [&](Index i) { keys[i.row][i.col] = K::of(to_float(x[i]), D::tile_col(i.col)); });
        const auto softmax = softmax_states_of(x);
        const int k = int(a.k), lane = D::thread_n();
        PerRow<Key, D::rows> last{}, kept{};
        PerRow<float, D::rows> row_max{}, total{};
        // Each lane keeps the winner of one round, so that a batch of rounds is written with one store.
        for (int done = 0; done < k; done += lanes) {
            for (int round = 0; round < min(lanes, k - done); ++round)
                sweep_span<D::rows>([&](int r) {
                    last[r] = greatest_below(last[r], keys[r]);
                    if (round == lane) kept[r] = last[r];
                    if (Activation<C>::needs_row_max && done + round == 0) row_max[r] = K::value(last[r]);
                });
            const int slot = done + lane;
            sweep_span<D::rows>([&](int r) {
                const i64 row = first_row + D::tile_row(r), at = row * a.out_stride;
                float value = slot < k ? Activation<C>::of(K::value(kept[r]), row_max[r], softmax[r]) : 0.0f;
                total[r] += value;
                if (C::renormalize && done + lanes >= k) {
                    const float sum = reduce_lanes<lanes>(total[r], Sum{});
                    value /= sum;
                    // This lane wrote these values in earlier batches, so it needs no barrier.
                    for (int earlier = lane; earlier < done && row < a.rows; earlier += lanes)
                        a.values[at + earlier] = Base::scaled(a, a.values[at + earlier] / sum);
                }
                if (row < a.rows && slot < k) {
                    a.values[at + slot] = C::renormalize && done + lanes < k ? value : Base::scaled(a, value);
                    a.indices[at + slot] = K::col(kept[r]);
                }
            });
        }
    }

    // A router's first winner need not have the greatest x, so it finds all k before it computes any value.
    static TILE_DEVICE void route(const Arguments<C>& a, i64 first_row, const Loaded& x,
                                  const typename Router<C>::Bias& bias) {
        const int k = int(a.k), lane = D::thread_n();
        Key keys[D::rows][D::cols], kept[D::rows][C::winners_per_lane]{};
        PerRow<SoftmaxState, D::rows> softmax;
        sweep_span<D::rows>([&](int r) {
            typename Base::RankedPart scores[D::repeat_n];
            softmax[r] = Router<C>::score(a, x.vector[r], bias, lane, scores);
            sweep_span<D::cols>(
                [&](int c) { keys[r][c] = K::of(scores[c / C::vector][c % C::vector], D::tile_col(c)); });
        });
        PerRow<Key, D::rows> last{};
        for (int round = 0; round < k; ++round)
            sweep_span<D::rows>([&](int r) {
                last[r] = greatest_below(last[r], keys[r]);
                sweep_span<C::winners_per_lane>([&](int q) {
                    if (round == q * lanes + lane) kept[r][q] = last[r];
                });
            });
        sweep_span<D::rows>(
            [&](int r) { Router<C>::write(a, first_row + D::tile_row(r), lane, kept[r], softmax[r]); });
    }

    static TILE_DEVICE void run(const Arguments<C>& a) {
        const auto padding = minus_infinity<typename C::X>();
        i64 row = block_id() * D::block_m;
        auto in = window<D>(a.x, a.rows, a.cols, a.x_stride, row);
        const auto bias = Router<C>::load_bias(a, D::thread_n());
        Loaded next = in.load(padding);
        do {
            const Loaded x = next;
            if constexpr (C::persistent) {
                in.move(a.grid_rows, 0);
                next = in.load(padding);
            }
            if constexpr (C::routed) route(a, row, x, bias);
            else select(a, row, x);
            row += a.grid_rows;
        } while (C::persistent && row < a.rows);
    }
};

// A block takes a row of any width, and each thread keeps only the best key of its own columns. When that key
// wins a round, the thread's whole wave reads those columns again to find the thread's next best.
template <class C>
struct BlockPipeline {
    using Base = Common<C>;
    using Key = typename Base::Key;
    using Row = typename Base::Row;

    struct Lds {
        // Rounds alternate between two buffers, so one barrier a round is enough.
        Key of_wave[2][Base::waves];
        Key best[max_k];
        SoftmaxState softmax_states[Base::waves];
    };

    // Adds the keys of the vectors first, first + step, ... to `next`.
    template <bool WithSoftmax>
    static TILE_DEVICE void scan(const Row& row, u32 first, u32 step, MaxBelow<Key>& next,
                                 SoftmaxState& softmax) {
        for (; first < row.vectors; first += step * C::issues) {
            typename Base::Part parts[C::issues];
            sweep_span<C::issues>([&](int q) { parts[q] = row.load(first + q * step); });
            sweep_span<C::issues>([&](int q) {
                const u32 vector = first + q * step;
                if (vector >= row.vectors) return;
                sweep_span<C::vector>([&](int i) { next.add(Base::key_of(parts[q], vector, i)); });
                if constexpr (WithSoftmax) Base::vector_key(parts[q], vector, softmax);
            });
        }
    }

    static TILE_DEVICE void run(const Arguments<C>& a) {
        Lds& lds = shared<Lds>();
        const Row row = Row::of(a, block_id());
        const int wave = wave_id();
        SoftmaxState softmax = SoftmaxState::empty();
        MaxBelow<Key> first{0};
        scan<Base::needs_softmax_state>(row, thread_id(), C::threads, first, softmax);
        Base::store_wave_softmax(softmax, lds.softmax_states);
        Key mine = first.key();
        for (int round = 0; round < int(a.k); ++round) {
            const Key of_wave = max_over_lanes<wave_size>(mine);
            if (lane_id() == 0) lds.of_wave[round & 1][wave] = of_wave;
            block_sync();
            const Key winner = max_over_lanes<wave_size>(lds.of_wave[round & 1][lane_id() % Base::waves]);
            if (thread_id() == 0) lds.best[round] = winner;
            if (winner == of_wave && round + 1 < int(a.k)) {
                const u32 owner = Base::K::col(winner) / C::vector % C::threads;
                MaxBelow<Key> next{winner};
                // A thread that has run out of columns is left with 0, which never wins.
                next.add(0);
                scan<false>(row, owner + lane_id() * C::threads, wave_size * C::threads, next, softmax);
                const Key runner_up = max_over_lanes<wave_size>(next.key());
                if (mine == winner) mine = runner_up;
            }
        }
        block_sync();
        Base::write(a, block_id(), lds.best, lds.softmax_states, Base::waves);
    }
};

}  // namespace topk
