// Selection by a threshold, in one pass over the row whose cost does not depend on k.
//
// Vector v of a row belongs to group v % C::groups, and the pass keeps each group's greatest key. If k groups
// have a key at or above a threshold, so do at least k elements. Only such groups are read again, and only
// their elements at or above the threshold are sorted: usually few more than k.
#pragma once

#include "row.hpp"

namespace topk {

template <class C>
struct FilterPipeline {
    using Base = Common<C>;
    using Key = typename Base::Key;
    using VectorKey = typename Base::VectorKey;
    using Row = typename Base::Row;

    static constexpr int capacity = 4 * max_k;

    struct Lds {
        alignas(16) VectorKey buckets[2 * max_k];
        alignas(16) Key candidates[capacity];
        Key best[max_k];
        VectorKey threshold;
        SoftmaxState softmax_states[Base::waves];
        u32 groups_listed, candidates_found;
        u16 listed[C::groups];
    };

    // Finds the greatest key of each of the groups first, first + C::threads, ...
    template <int Groups>
    static TILE_DEVICE SoftmaxState scan(const Row& row, u32 first, VectorKey (&group_keys)[Groups]) {
        static_assert(C::issues % Groups == 0);
        const auto offset = [](int q) { return q / Groups * C::groups + q % Groups * C::threads; };
        SoftmaxState softmax = SoftmaxState::empty();
        u32 start = 0;
        do {
            typename Base::Part parts[C::issues];
            sweep_span<C::issues>([&](int q) { parts[q] = row.load(start + first + offset(q)); });
            sweep_span<C::issues>([&](int q) {
                group_keys[q % Groups] = max(group_keys[q % Groups],
                                             Base::vector_key(parts[q], start + first + offset(q), softmax));
            });
            start += C::issues / Groups * C::groups;
        } while (start < row.vectors);
        return softmax;
    }

    // Reads 128 bytes of keys at a time, so the list must be padded with 0 to a multiple of that.
    template <class AnyKey>
    static TILE_DEVICE int rank_among(const AnyKey* keys, int count, AnyKey key) {
        constexpr int batch = 128 / sizeof(AnyKey);
        int greater = 0;
        for (int first = 0; first < count; first += batch)
            sweep_span<batch>([&](int i) { greater += keys[first + i] > key; });
        return greater;
    }

    static TILE_DEVICE void clear_candidates(Lds& lds) {
        for (int i = thread_id(); i < capacity; i += C::threads) lds.candidates[i] = 0;
        if (thread_id() == 0) lds.candidates_found = 0;
    }

    // No barrier follows, so that the loads can start at once.
    static TILE_DEVICE void clear(Lds& lds) {
        clear_candidates(lds);
        for (int i = thread_id(); i < 2 * max_k; i += C::threads) lds.buckets[i] = 0;
        if (thread_id() == 0) lds.groups_listed = 0;
    }

    // Folds the threads' maxima into about 2k buckets and returns the k-th greatest. That is far cheaper than
    // the k-th of all groups, and only some 40% more elements pass it.
    static TILE_DEVICE VectorKey find_threshold(Lds& lds, int k, VectorKey mine) {
        const int thread = thread_id(),
                  folded = k <= 16   ? 32
                           : k <= 32 ? 64
                                     : 128,
                  buckets = min(folded, C::threads);
        block_sync();
        atomic_max(lds.buckets + (thread & (folded - 1)), mine);
        block_sync();
        if (thread < buckets) {
            const VectorKey own = lds.buckets[thread];
            if (rank_among(lds.buckets, buckets, own) == k - 1) lds.threshold = own;
        }
        block_sync();
        return lds.threshold;
    }

    // Adds the number of keys at or above `threshold` to `length`, and calls put(position, i) for each. `put`
    // must drop those that do not fit.
    template <class AnyKey, int Count, class Put>
    static TILE_DEVICE void append(const AnyKey (&keys)[Count], AnyKey threshold, u32& length, Put put) {
        u32 count = 0;
        sweep_span<Count>([&](int i) { count += keys[i] >= threshold; });
        if (count == 0) return;
        u32 at = atomic_add(&length, count);
        sweep_span<Count>([&](int i) {
            if (keys[i] >= threshold) put(at++, i);
        });
    }

    static TILE_DEVICE void gather(Lds& lds, const Row& row, Key threshold) {
        // A group's vectors are counted up to a power of two, which saves a division.
        const u32 shift = 32 - leading_zeros((row.vectors - 1) / C::groups),
                  count = lds.groups_listed << shift;
        for (u32 item = thread_id(); item < count; item += C::threads) {
            const u32 vector = (item & ((1 << shift) - 1)) * C::groups + lds.listed[item >> shift];
            if (vector >= row.vectors) continue;
            const auto part = row.load(vector);
            Key keys[C::vector];
            sweep_span<C::vector>([&](int i) { keys[i] = Base::key_of(part, vector, i); });
            append(keys, threshold, lds.candidates_found, [&](u32 at, int i) {
                if (at < capacity) lds.candidates[at] = keys[i];
            });
        }
    }

    // Given the keys of all groups, leaves the row's k best keys in lds.best, sorted.
    template <int Groups>
    static TILE_DEVICE void select(Lds& lds, const Row& row, int k, const VectorKey (&group_keys)[Groups]) {
        VectorKey mine = 0;
        sweep_span<Groups>([&](int j) { mine = max(mine, group_keys[j]); });
        const VectorKey least_group = find_threshold(lds, k, mine);
        Key threshold = Base::least_key_of(least_group);
        append(group_keys, least_group, lds.groups_listed,
               [&](u32 at, int j) { lds.listed[at] = j * C::threads + thread_id(); });
        for (;;) {
            block_sync();
            gather(lds, row, threshold);
            block_sync();
            const int found = lds.candidates_found, count = min(found, capacity);
            for (int i = thread_id(); i < count; i += C::threads) {
                const Key key = lds.candidates[i];
                const int rank = rank_among(lds.candidates, count, key);
                if (rank < k) lds.best[rank] = key;
            }
            block_sync();
            if (found <= capacity) return;
            // Ties or a sorted row overflowed the list. Retry with the k-th of those listed, a higher
            // threshold.
            threshold = lds.best[k - 1];
            clear_candidates(lds);
        }
    }

    static TILE_DEVICE void whole_row(const Arguments<C>& a) {
        Lds& lds = shared<Lds>();
        clear(lds);
        const Row row = Row::of(a, block_id());
        VectorKey group_keys[C::groups / C::threads]{};
        Base::store_wave_softmax(scan(row, thread_id(), group_keys), lds.softmax_states);
        select(lds, row, int(a.k), group_keys);
        Base::write(a, block_id(), lds.best, lds.softmax_states, Base::waves);
    }

    // Several blocks share the pass over a row, so that a few wide rows can still fill the chip.
    static TILE_DEVICE void split_scan(const Arguments<C>& a) {
        constexpr int per_block = C::groups / C::blocks_per_row, count = per_block / C::threads;
        const u32 block = u32(block_id());
        VectorKey group_keys[count]{};
        const SoftmaxState softmax = scan(Row::of(a, block / C::blocks_per_row),
                                          block % C::blocks_per_row * per_block + thread_id(), group_keys);
        sweep_span<count>([&](int j) {
            a.group_keys[block_id() * per_block + j * C::threads + thread_id()] = group_keys[j];
        });
        if constexpr (Base::needs_softmax_state)
            Base::store_wave_softmax(softmax, a.softmax_states + block_id() * Base::waves);
    }

    static TILE_DEVICE void split_select(const Arguments<C>& a) {
        Lds& lds = shared<Lds>();
        clear(lds);
        const i64 row = block_id();
        constexpr int count = C::groups / C::threads;
        VectorKey group_keys[count];
        sweep_span<count>(
            [&](int j) { group_keys[j] = a.group_keys[row * C::groups + j * C::threads + thread_id()]; });
        select(lds, Row::of(a, row), int(a.k), group_keys);
        Base::write(a, row, lds.best, a.softmax_states + row * a.states_per_row, int(a.states_per_row));
    }
};

}  // namespace topk
