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

// For int8 this is exact, as a lane's products add up to less than 2^24.
template <int N>
inline float dot(const Widened<N>& a, const Widened<N>& b) {
#pragma clang fp reassociate(on)
    float sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += a.value[i] * b.value[i];
    return sum;
}

}  // namespace tile::host
