// Selection by sorting networks, for a small k and rows that some lanes of one wave can hold.
//
// Each lane sorts its own keys, and the lanes then merge their lists. That takes far fewer instructions than k
// rounds of arg-max. With C::prefilter it is done twice: first on one key for each vector, and then on the
// elements of the best vectors, which are read again.
#pragma once

#include "row.hpp"

namespace topk {

// The Size greatest keys seen, in descending order. Size is a power of two.
template <class Key, int Size>
struct SortedKeys {
    Key key[Size];

    // The greatest of key_of(0), ..., key_of(Count - 1), padded with 0.
    template <int Count, class KeyOf>
    static TILE_DEVICE SortedKeys of(KeyOf key_of) {
        SortedKeys best;
        sweep_span<(Count + Size - 1) / Size>([&](int batch) {
            SortedKeys next;
            sweep_span<Size>([&](int i) { next.key[i] = batch * Size + i < Count ? key_of(batch * Size + i) : 0; });
            next.template sort<0, Size>();
            if (batch == 0) best = next;
            else best.merge(next);
        });
        return best;
    }

    // Gives each of an aligned group of lanes the greatest keys of them all.
    template <int Lanes, int Until = 1>
    TILE_DEVICE void merge_lanes() {
        if constexpr (Lanes > Until) {
            SortedKeys other;
            sweep_span<Size>([&](int i) { other.key[i] = of_other_half<Lanes>(i); });
            merge(other);
            merge_lanes<Lanes / 2, Until>();
        }
    }

    // Divides the greatest keys of a group of lanes among those lanes, in no order. In the last merge, two
    // neighbours each keep half of the bitonic sequence and need not sort it.
    template <int Lanes>
    TILE_DEVICE SortedKeys<Key, Size / Lanes> deal(int lane) {
        if constexpr (Lanes == 1) {
            return *this;
        } else {
            merge_lanes<Lanes, 2>();
            SortedKeys half;
            sweep_span<Size / 2>([&](int i) { half.key[i] = max(key[i], of_other_half<2>(Size - 1 - i)); });
            SortedKeys<Key, Size / Lanes> own;
            sweep_span<Size / Lanes>([&](int q) { own.key[q] = half.template for_lane<Lanes / 2>(q * Lanes / 2, lane / 2); });
            return own;
        }
    }

    // key[first + lane], or 0 past the end. Registers cannot be indexed at run time.
    template <int Lanes>
    TILE_DEVICE Key for_lane(int first, int lane) const {
        Key chosen = 0;
        sweep_span<tile::min(Lanes, Size)>([&](int i) { chosen |= key[first + i] & -Key(lane == i); });
        return chosen;
    }

private:
    template <int Lanes>
    TILE_DEVICE Key of_other_half(int i) const {
        Key other = from_other_half<Lanes>(u32(key[i]));
        if constexpr (sizeof(Key) == 8) other |= u64(from_other_half<Lanes>(u32(key[i] >> 32))) << 32;
        return other;
    }

    TILE_DEVICE void order(int i, int j) {
        const Key greater = max(key[i], key[j]);
        key[j] = min(key[i], key[j]);
        key[i] = greater;
    }

    // Batcher's odd-even merge sort.
    template <int First, int Count>
    TILE_DEVICE void sort() {
        if constexpr (Count > 1) {
            sort<First, Count / 2>();
            sort<First + Count / 2, Count / 2>();
            merge_halves<First, Count, 1>();
        }
    }

    template <int First, int Count, int Stride>
    TILE_DEVICE void merge_halves() {
        if constexpr (Count == 2) {
            order(First, First + Stride);
        } else {
            merge_halves<First, Count / 2, 2 * Stride>();
            merge_halves<First + Stride, Count / 2, 2 * Stride>();
            sweep_span<Count / 2 - 1>([&](int i) { order(First + (2 * i + 1) * Stride, First + (2 * i + 2) * Stride); });
        }
    }

    // Against the other list reversed, the greater of each pair are the best of both, as a bitonic sequence.
    TILE_DEVICE void merge(const SortedKeys& other) {
        sweep_span<Size>([&](int i) { key[i] = max(key[i], other.key[Size - 1 - i]); });
        sort_bitonic<Size / 2>();
    }

    template <int Stride>
    TILE_DEVICE void sort_bitonic() {
        if constexpr (Stride > 0) {
            sweep_span<Size>([&](int i) {
                if (!(i & Stride)) order(i, i + Stride);
            });
            sort_bitonic<Stride / 2>();
        }
    }
};

template <class C>
struct NetworkPipeline {
    using Base = Common<C>;
    using K = typename Base::K;
    using Best = SortedKeys<typename Base::Key, C::list_size>;
    using BestVectors = SortedKeys<typename Base::VectorKey, C::list_size>;
    static constexpr int lanes = C::lanes_per_row, issues = C::issues_per_row;
    // How many entries of a list each lane takes.
    static constexpr int share = (C::list_size + lanes - 1) / lanes;

    // The best of the elements of Count vectors for each lane.
    template <int Count>
    static TILE_DEVICE Best best_of(const typename Base::Part (&parts)[Count], const u32 (&vectors)[Count]) {
        auto best = Best::template of<Count * C::vector>(
            [&](int i) { return Base::key_of(parts[i / C::vector], vectors[i / C::vector], i % C::vector); });
        best.template merge_lanes<lanes>();
        return best;
    }

    struct Loaded {
        typename Base::Row row;
        typename Base::Part parts[issues];
        u32 vectors[issues];
    };

    static TILE_DEVICE Best select(const Loaded& x, int lane, SoftmaxState& softmax) {
        // Without the prefilter these keys are not used, but softmax still needs the pass.
        auto best_vectors = BestVectors::template of<issues>([&](int q) { return Base::vector_key(x.parts[q], x.vectors[q], softmax); });
        if constexpr (C::prefilter) {
            static_assert(lanes <= C::list_size && issues * lanes >= C::list_size);
            const auto chosen = best_vectors.template deal<lanes>(lane);
            typename Base::Part parts[share];
            u32 vectors[share];
            sweep_span<share>([&](int q) {
                vectors[q] = Base::VectorKeys::col(chosen.key[q]);
                parts[q] = x.row.load(vectors[q]);
            });
            return best_of(parts, vectors);
        } else {
            return best_of(x.parts, x.vectors);
        }
    }

    static TILE_DEVICE void write(const Arguments<C>& a, i64 row, int lane, const Best& best, SoftmaxState softmax) {
        const int k = int(a.k);
        if constexpr (Base::needs_softmax_state) softmax = softmax.over_lanes<lanes>();
        typename Base::Key own[share];
        float value[share], total = 0.0f;
        sweep_span<share>([&](int q) {
            own[q] = best.template for_lane<lanes>(q * lanes, lane);
            value[q] = Activation<C>::of(K::value(own[q]), K::value(best.key[0]), softmax);
            total += q * lanes + lane < k ? value[q] : 0.0f;
        });
        if constexpr (C::renormalize) total = reduce_lanes<lanes>(total, Sum{});
        sweep_span<share>([&](int q) {
            const int slot = q * lanes + lane;
            if (slot >= k || row >= a.rows) return;
            a.values[row * a.out_stride + slot] = C::renormalize ? value[q] / total : value[q];
            a.indices[row * a.out_stride + slot] = K::col(own[q]);
        });
    }

    // All of a thread's rows are loaded first, so that it selects from one while the next arrive.
    static TILE_DEVICE void run(const Arguments<C>& a) {
        using D = Distribution<C::threads / lanes, lanes, C::issues_per_col, issues, 1>;
        const int lane = D::thread_n();
        const auto row_of = [&](int r) { return block_id() * D::block_m + D::tile_row(r); };
        Loaded x[D::rows];
        sweep_span<D::rows>([&](int r) {
            x[r].row = Base::Row::of(a, min(row_of(r), a.rows - 1));
            sweep_span<issues>([&](int q) {
                x[r].vectors[q] = D::tile_col(q);
                x[r].parts[q] = x[r].row.load(x[r].vectors[q]);
            });
        });
        sweep_span<D::rows>([&](int r) {
            SoftmaxState softmax = SoftmaxState::empty();
            const Best best = select(x[r], lane, softmax);
            write(a, row_of(r), lane, best, softmax);
        });
    }
};

}  // namespace topk
