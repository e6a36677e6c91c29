// Elementwise arithmetic on vectors of fp32, two elements at a time where the chip has such instructions.
#pragma once

#include "tile/convert.hpp"

namespace tile {

// Applies `function` to the vectors' elements. It is given floats or PackedFloats, and returns the same.
template <int N, class Function, class... Others>
TILE_DEVICE Vector<float, N> elementwise(Function function, const Vector<float, N>& first,
                                         const Others&... others) {
    using Part = select<N == 1, float, PackedFloats>;
    constexpr int count = N * sizeof(float) / sizeof(Part);
    struct Parts { Part at[count]; } result;
    TILE_UNROLL
    for (int i = 0; i < count; ++i)
        result.at[i] = function(bit_cast<Parts>(first).at[i], bit_cast<Parts>(others).at[i]...);
    return bit_cast<Vector<float, N>>(result);
}

}  // namespace tile
