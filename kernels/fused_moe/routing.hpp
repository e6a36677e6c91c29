// Reads topk_ids. A pair is a token and one of its top-k slots, numbered token * topk + slot.
#pragma once

#include "tile/tile.hpp"

namespace tile::moe {

// The width of the ids is no constant of the kernels, so that the same code objects serve both.
struct Routing {
    const void* topk_ids;
    const i32* expert_map;  // with C::mapped, each of the global_experts' local index, or a negative number
    i64 ids_are_64_bits, global_experts, experts, topk;

    // Loads the experts of N pairs together. One that is not below `experts` stands for none.
    template <class C, int N, class PairOf>
    TILE_DEVICE void load_experts(u32 (&found)[N], PairOf pair_of) const {
        constexpr u32 none = ~0u;
        if (ids_are_64_bits) {
            sweep_span<N>([&](int i) {
                const u64 id = static_cast<const u64*>(topk_ids)[pair_of(i)];
                found[i] = id >> 32 ? none : u32(id);
            });
        } else {
            sweep_span<N>([&](int i) { found[i] = static_cast<const u32*>(topk_ids)[pair_of(i)]; });
        }
        if constexpr (C::mapped) {
            sweep_span<N>([&](int i) {
                const u32 local = expert_map[min(found[i], u32(global_experts - 1))];
                found[i] = found[i] < u32(global_experts) ? local : none;
            });
        }
    }

    template <class C>
    TILE_DEVICE u32 expert_of(i64 pair) const {
        u32 found[1];
        load_experts<C>(found, [&](int) { return pair; });
        return found[0];
    }
};

}  // namespace tile::moe
