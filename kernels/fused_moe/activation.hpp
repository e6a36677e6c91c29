// The function between the two GEMMs.
#pragma once

#include "tile/tile.hpp"

namespace tile::moe {

// Returns an element of y. Without C::gate_up, `up` is not used.
template <class C>
TILE_DEVICE float gated(float gate, float up) {
    // The tanh form of GELU is a SiLU with a steeper slope.
    const float slope = C::gelu ? 2 * (0.797885f + 0.035677f * gate * gate) : 1.0f;
    const float activated = gate * fast_rcp(1.0f + fast_exp2(-log2_e * slope * gate));
    return C::gate_up ? activated * up : activated;
}

}  // namespace tile::moe
