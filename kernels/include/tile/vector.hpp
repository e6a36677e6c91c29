// Contiguous elements that one thread moves in one access.
#pragma once

#include "tile/platform.hpp"

namespace tile {

// Narrow elements stay packed in 32-bit words. As an array of 16-bit values each would take a register.
template <class T, int N>
struct Vector {
    static_assert((N & (N - 1)) == 0 && sizeof(T) <= 4, "a vector is 2^n elements of up to four bytes");
    static constexpr int bytes = N * sizeof(T);
    static constexpr int per_word = 4 / sizeof(T);
    static constexpr int words = (bytes + 3) / 4;
    static constexpr int element_bits = 8 * sizeof(T);
    using Unit = unit<bytes>;
    using Bits = unit<sizeof(T)>;

    u32 word[words];

    static TILE_DEVICE Vector filled(T value) {
        Vector all;
        TILE_UNROLL
        for (int w = 0; w < words; ++w) all.word[w] = bit_cast<Bits>(value) * (0xFFFFFFFFu / Bits(~0u));
        return all;
    }

    TILE_DEVICE T operator[](int i) const {
        return bit_cast<T>(Bits(word[i / per_word] >> i % per_word * element_bits));
    }

    TILE_DEVICE void set(int i, T value) {
        const int shift = i % per_word * element_bits;
        u32& target = word[i / per_word];
        const u32 others = per_word == 1 ? 0 : target & ~(u32(Bits(~0u)) << shift);
        target = others | u32(bit_cast<Bits>(value)) << shift;
    }

    // `address` is aligned to the vector's size, or to 16 bytes if that is less.
    template <Cache Hint = Cache::keep>
    static TILE_DEVICE Vector load(const T* address) {
        Vector loaded;
        const Unit* units = reinterpret_cast<const Unit*>(address);
        if constexpr (bytes <= 4) {
            loaded.word[0] = load_unit<Hint>(units);
        } else {
            constexpr int unit_words = sizeof(Unit) / 4;
            TILE_UNROLL
            for (int u = 0; u < words / unit_words; ++u) {
                const Unit part = load_unit<Hint>(units + u);
                TILE_UNROLL
                for (int w = 0; w < unit_words; ++w) loaded.word[u * unit_words + w] = part.word[w];
            }
        }
        return loaded;
    }

    template <Cache Hint = Cache::keep>
    TILE_DEVICE void store(T* address) const {
        Unit* units = reinterpret_cast<Unit*>(address);
        if constexpr (bytes <= 4) {
            store_unit<Hint>(units, Unit(word[0]));
        } else {
            constexpr int unit_words = sizeof(Unit) / 4;
            TILE_UNROLL
            for (int u = 0; u < words / unit_words; ++u) {
                Unit part;
                TILE_UNROLL
                for (int w = 0; w < unit_words; ++w) part.word[w] = word[u * unit_words + w];
                store_unit<Hint>(units + u, part);
            }
        }
    }
};

}  // namespace tile
