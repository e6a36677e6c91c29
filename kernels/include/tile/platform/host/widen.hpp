// Matrix operands as fp32, so that the host converts each element once and multiplies in vectors.
#pragma once

#include "tile/convert.hpp"

namespace tile::host {

template <int N>
struct Widened {
    float value[N];
};

template <class T, class Packed>
inline auto widen(const Packed& packed) {
    constexpr int count = sizeof(Packed) / sizeof(T);
    struct Elements { T at[count]; };
    const auto elements = bit_cast<Elements>(packed);
    Widened<count> wide;
    for (int i = 0; i < count; ++i) wide.value[i] = to_float(elements.at[i]);
    return wide;
}

// The four partial sums of a dot product.
using Partials = float __attribute__((ext_vector_type(4), aligned(4)));

template <int N>
inline Partials products(const Widened<N>& a, const Widened<N>& b) {
    static_assert(N % 4 == 0);
    const auto* left = reinterpret_cast<const Partials*>(a.value);
    const auto* right = reinterpret_cast<const Partials*>(b.value);
    Partials sums = left[0] * right[0];
    for (int i = 1; i < N / 4; ++i) sums += left[i] * right[i];
    return sums;
}

// For int8 this is exact, as one instruction's products add up to less than 2^24.
inline float total(Partials sums) { return (sums[0] + sums[2]) + (sums[1] + sums[3]); }

}  // namespace tile::host
