// Encodes an element as one unsigned key that sorts in top-k's order, and computes the value to write for it.
#pragma once

#include "tile/tile.hpp"

namespace topk {

using namespace tile;

TILE_DEVICE float quiet_nan() { return bit_cast<float>(0x7FC00000u); }

// A key has the value's rank in its high bits and the complement of the column in its low bits. So the keys
// of a row are distinct, the lower column wins a tie, and one maximum finds both value and column. Only
// -inf in the last of 8,192 columns or more has the key 0, and that never wins.
template <class X, bool Long>
struct Keys {
    using Key = select<Long, u64, u32>;
    // A 16-bit value, widened to fp32, leaves this many low bits clear.
    static constexpr u32 last_col = Long ? ~0u : same<X, bf16> ? 0xFFFF : 0x1FFF;
    static_assert(Long || sizeof(X) == 2);

    // Ranks count up from -inf, so the negative NaNs wrap around to join the positive ones above +inf. They
    // all get one rank, as do +0 and -0.
    static constexpr u32 rank_of_zero = 0x7F800000,
                         rank_of_nan = 2 * rank_of_zero + (Long ? 1 : last_col + 1);

    static TILE_DEVICE Key of(float value, u32 col) {
        const u32 bits = bit_cast<u32>(value), negative = u32(i32(bits) >> 31);
        const u32 rank = min(((bits & 0x7FFFFFFF) ^ negative) - negative + rank_of_zero, rank_of_nan);
        if constexpr (Long) return u64(rank) << 32 | ~col;
        else return rank + (last_col - col);
    }

    static TILE_DEVICE u32 col(Key key) { return ~u32(key) & last_col; }

    static TILE_DEVICE float value(Key key) {
        const u32 rank = Long ? u32(u64(key) >> 32) : u32(key) & ~last_col;
        if (rank == rank_of_nan) return quiet_nan();
        return bit_cast<float>(rank < rank_of_zero ? 0x80000000 + (rank_of_zero - rank)
                                                   : rank - rank_of_zero);
    }
};

// Finds the greatest key below `limit`, where 0 means no limit. Unsigned subtraction of the limit wraps the
// keys below it to the highest values, so keys that were already selected need no mask.
template <class Key>
struct MaxBelow {
    Key limit, wrapped = 0;

    TILE_DEVICE void add(Key key) { wrapped = max(wrapped, Key(key - limit)); }
    TILE_DEVICE Key key() const { return wrapped + limit; }
};

template <int Lanes>
TILE_DEVICE u32 max_over_lanes(u32 key) {
    return reduce_lanes<Lanes>(key, Max{});
}

template <int Lanes>
TILE_DEVICE u64 max_over_lanes(u64 key) {
    const u32 high = max_over_lanes<Lanes>(u32(key >> 32));
    return u64(high) << 32 | max_over_lanes<Lanes>(u32(key >> 32) == high ? u32(key) : 0u);
}

// The padding for columns past the end of a row. Having higher indices, they lose ties to real columns.
template <class X>
TILE_DEVICE X minus_infinity() {
    return bit_cast<X>(unit<sizeof(X)>(same<X, float> ? 0xFF800000 : same<X, bf16> ? 0xFF80 : 0xFC00));
}

TILE_DEVICE float exp(float x) { return fast_exp2(x * log2_e); }

// Online softmax over part of a row: the maximum so far, and the sum of exp(x - maximum).
struct SoftmaxState {
    float maximum, sum;

    // The maximum starts finite, because -inf - -inf would be NaN for columns of -inf.
    static TILE_DEVICE SoftmaxState empty() { return {-3.402823466e38f, 0.0f}; }

    TILE_DEVICE void raise_max(float candidate) {
        const float higher = fmax(maximum, candidate);
        *this = {higher, sum * exp(maximum - higher)};
    }
    TILE_DEVICE void add(float x) { sum += exp(x - maximum); }

    TILE_DEVICE void merge(SoftmaxState other) {
        raise_max(other.maximum);
        sum += other.sum * exp(other.maximum - maximum);
    }

    template <int Lanes>
    TILE_DEVICE SoftmaxState over_lanes() const {
        SoftmaxState all = *this;
        all.raise_max(reduce_lanes<Lanes>(maximum, Max{}));
        return {all.maximum, reduce_lanes<Lanes>(all.sum, Sum{})};
    }
};

template <class C>
struct Activation {
    // Renormalising cancels the denominator.
    static constexpr bool needs_softmax_state = C::softmax && !C::renormalize;
    static constexpr bool needs_row_max = (C::softmax || C::sigmoid || C::sqrt_softplus) && C::renormalize;

    // sigmoid(x) / exp(shift). Renormalising cancels the factor, which keeps the row's greatest value
    // at a half or more. Without it, a row of logits under -88 would sum to zero.
    static TILE_DEVICE float scaled_sigmoid(float x, float shift) {
        return fast_rcp(exp(shift) + exp(shift - x));
    }

    // sqrt(softplus(x)) / exp(shift / 2), for the same reason. With t = exp(-|x|), softplus(x) is
    // max(x, 0) + t * ratio, where ratio = log(1 + t) / t. Below 0 the root of t is taken in the exponent, so
    // that t may underflow.
    template <bool Shifted>
    static TILE_DEVICE float scaled_sqrt_softplus(float x, float shift) {
        const float root_of_t = exp(-0.5f * fabs(x)), t = root_of_t * root_of_t;
        // The series of log(1 + t) = 2 atanh(z) loses nothing to the rounding of 1 + t. z is at most a third,
        // so seven terms are enough.
        const float reciprocal = fast_rcp(2.0f + t), z = t * reciprocal;
        float series = 2.0f / 13;
        sweep_span<6>([&](int i) { series = fma(series, z * z, 2.0f / (11 - 2 * i)); });
        const float ratio = series * reciprocal;
        const float root = fast_rcp(fast_rsqrt(x < 0.0f ? ratio : fma(t, ratio, x)));
        return x < 0.0f ? root * (Shifted ? exp(0.5f * (x - shift)) : root_of_t) : root;
    }

    // Any activation but softmax, which needs the row.
    static TILE_DEVICE float of_element(float x) {
        if constexpr (C::sigmoid) return fast_rcp(1.0f + exp(-x));
        else if constexpr (C::sqrt_softplus) return scaled_sqrt_softplus<false>(x, 0.0f);
        else return x;
    }

    // A winner's value, before renormalising. `row_max` is the greatest of the winners.
    static TILE_DEVICE float of(float x, float row_max, SoftmaxState row) {
        if constexpr (needs_softmax_state) return exp(x - row.maximum) * fast_rcp(row.sum);
        else if constexpr (C::softmax) return exp(x - row_max);
        else if constexpr (C::sigmoid && C::renormalize) return scaled_sigmoid(x, fmin(row_max, 0.0f));
        else if constexpr (needs_row_max) return scaled_sqrt_softplus<true>(x, fmin(row_max, 0.0f));
        else return of_element(x);
    }
};

}  // namespace topk
