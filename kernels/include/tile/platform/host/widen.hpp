// Matrix operands as fp32, so that the host converts each element once and multiplies in vectors.
#pragma once

#include "tile/convert.hpp"

namespace tile::host {

template <int N>
struct Widened {
    float value[N];
};

template <class T, class Packed>
inline Widened<sizeof(Packed) / 2> widen(const Packed& packed) {
    struct Elements { T at[sizeof(Packed) / 2]; };
    const auto elements = bit_cast<Elements>(packed);
    Widened<sizeof(Packed) / 2> wide;
    for (u32 i = 0; i < sizeof(Packed) / 2; ++i) wide.value[i] = to_float(elements.at[i]);
    return wide;
}

template <int N>
inline float dot(const Widened<N>& a, const Widened<N>& b) {
#pragma clang fp reassociate(on)
    float sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += a.value[i] * b.value[i];
    return sum;
}

}  // namespace tile::host
