// A short sorted list in registers, kept by sorting networks.
#pragma once

#include "keys.hpp"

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
            sweep_span<Size>(
                [&](int i) { next.key[i] = batch * Size + i < Count ? key_of(batch * Size + i) : 0; });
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
            sweep_span<Size / Lanes>(
                [&](int q) { own.key[q] = half.template for_lane<Lanes / 2>(q * Lanes / 2, lane / 2); });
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
            sweep_span<Count / 2 - 1>(
                [&](int i) { order(First + (2 * i + 1) * Stride, First + (2 * i + 2) * Stride); });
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

}  // namespace topk
