// Reductions across lanes and waves, of 32-bit values. Every thread that takes part gets the result.
#pragma once

#include "tile/distribution.hpp"

namespace tile {

template <class T> TILE_DEVICE constexpr T min(T a, T b) { return a < b ? a : b; }
template <class T> TILE_DEVICE constexpr T max(T a, T b) { return a > b ? a : b; }

struct Sum {
    template <class T> TILE_DEVICE T operator()(T a, T b) const { return a + b; }
};

struct Max {
    TILE_DEVICE float operator()(float a, float b) const { return fmax(a, b); }
    TILE_DEVICE u32 operator()(u32 a, u32 b) const { return max(a, b); }
};

// The value of a lane in the other half of this lane's aligned group of Lanes. Any such lane will do for a
// reduction, and within eight lanes AMD's DPP can mirror but not swap halves.
template <int Lanes>
TILE_DEVICE u32 from_other_half(u32 value) {
    return shuffle_xor<Lanes == 8 ? 7 : Lanes / 2>(value);
}

// Reduces over each aligned group of Lanes lanes.
template <int Lanes, class T, class Combine>
TILE_DEVICE T reduce_lanes(T value, Combine combine) {
    static_assert(Lanes <= wave_size && (Lanes & (Lanes - 1)) == 0);
    if constexpr (Lanes == 1) {
        return value;
    } else if constexpr (has_wave_max && Lanes == wave_size && same<T, u32> && same<Combine, Max>) {
        return wave_max(value);
    } else {
        value = combine(value, bit_cast<T>(from_other_half<Lanes>(bit_cast<u32>(value))));
        return reduce_lanes<Lanes / 2>(value, combine);
    }
}

// Reduces over the threads that share a row. Where a row spans several waves, the whole block must call it.
template <class D, class T, class Combine>
TILE_DEVICE PerRow<T, D::rows> reduce_rows(PerRow<T, D::rows> partial, Combine combine) {
    constexpr int lanes = min(D::threads_n, wave_size), waves = D::threads_n / lanes;
    TILE_UNROLL
    for (int r = 0; r < D::rows; ++r) partial[r] = reduce_lanes<lanes>(partial[r], combine);
    if constexpr (waves > 1) {
        struct Partials { T of_wave[D::rows][D::threads_m][waves]; };
        auto& lds = shared<Partials>().of_wave;
        TILE_UNROLL
        for (int r = 0; r < D::rows; ++r)
            if (lane_id() == 0) lds[r][D::thread_m()][D::thread_n() / wave_size] = partial[r];
        block_sync();
        TILE_UNROLL
        for (int r = 0; r < D::rows; ++r) partial[r] = lds[r][D::thread_m()][lane_id() % waves];
        // Lets the next reduction use the same LDS.
        block_sync();
        // Duplicates do not change a maximum, so it can use the single instruction that reduces a whole wave.
        constexpr bool whole_wave = has_wave_max && same<T, u32> && same<Combine, Max>;
        TILE_UNROLL
        for (int r = 0; r < D::rows; ++r)
            partial[r] = reduce_lanes<whole_wave ? wave_size : waves>(partial[r], combine);
    }
    return partial;
}

}  // namespace tile
