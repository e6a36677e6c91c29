// Makes the fp32 values of columns.hpp from the scales or biases that come with the weights.
#pragma once

#include "shuffle.hpp"

namespace tile::moe {

// Both arrays have `columns` values for every so many rows of the weights.
template <class Given>
struct ConvertArguments : Interleaving {
    const Given* given;
    float* converted;
    i64 count, columns, given_rows, converted_rows;
    float factor;  // for a scale, the ratio of the values that a code has as given and as read
};

}  // namespace tile::moe

template <class C>
TILE_DEVICE void moe_convert_rows(const tile::moe::ConvertArguments<typename C::Given>& a) {
    using namespace tile;
    const i64 at = block_id() * C::threads + thread_id();
    if (at >= a.count) return;
    const i64 row = a.given_row(at / a.columns * a.converted_rows) / a.given_rows;
    a.converted[at] = to_float(a.given[row * a.columns + at % a.columns]) * a.factor;
}
