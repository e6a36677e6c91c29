// The function between the two GEMMs.
#pragma once

#include "tile/tile.hpp"

namespace tile::moe {

TILE_DEVICE float swish(float gate, float slope) {
    return gate * fast_rcp(1.0f + fast_exp2(-log2_e * slope * gate));
}

struct Silu {
    static TILE_DEVICE float of(float gate) { return swish(gate, 1.0f); }
};

// The tanh form.
struct Gelu {
    static TILE_DEVICE float of(float gate) { return swish(gate, 2 * (0.797885f + 0.035677f * gate * gate)); }
};

struct Relu2 {
    static TILE_DEVICE float of(float gate) { return gate < 0 ? 0.0f : gate * gate; }
};

struct SwigluOai {
    static TILE_DEVICE float of(float gate) { return swish(gate, 1.702f); }
};

// Returns an element of y. Without C::gate_up, `up` is not used.
template <class C>
TILE_DEVICE float gated(float gate, float up, float limit) {
    // fmin and fmax would turn a NaN into the limit.
    if constexpr (C::clamps) {
        gate = gate > limit ? limit : gate;
        up = up > limit ? limit : up < -limit ? -limit : up;
    }
    if constexpr (same<typename C::Activation, SwigluOai>) up += 1.0f;
    const float activated = C::Activation::of(gate);
    return C::gate_up ? activated * up : activated;
}

}  // namespace tile::moe
