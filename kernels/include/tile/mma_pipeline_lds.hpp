// The main loop of a matrix product on chips that copy asynchronously from global memory to LDS.
#pragma once

#include "tile/mma_tile.hpp"

namespace tile {

// The Depth slots are a ring of buffers in LDS. One is being multiplied, PendingMultiplies more may still be
// read by earlier asynchronous multiplications, and the rest are being filled.
//
// With no PendingMultiplies, begin(step, slot) comes before the fetch that precedes each `use`.
template <int Depth, int PendingMultiplies, class Gemm, class Fetch, class Use, class Begin>
TILE_DEVICE void pipeline_through_lds(Gemm& gemm, int steps, Fetch fetch, Use use, Begin begin) {
    constexpr int ahead = Depth - 1 - PendingMultiplies;
    // Commits even past the last step, because wait_copies counts commits.
    const auto start = [&](int step, int slot) {
        if (step < steps) fetch(step, slot);
        commit_copies();
    };
    const auto after = [](int slot) { return slot == Depth - 1 ? 0 : slot + 1; };
    sweep_span<ahead>([&](int step) { start(step, step); });
    int slot = 0, free_slot = ahead;
    for (int step = 0; step < steps; ++step) {
        wait_copies<ahead - 1>();
        Gemm::share_operands();
        if constexpr (PendingMultiplies) {
            use(step, slot);
            start(step + ahead, free_slot);
            Gemm::Core::template wait<PendingMultiplies>();
        } else {
            begin(step, slot);
            start(step + ahead, free_slot);
            use(step, slot);
            gemm.finish();
        }
        slot = after(slot);
        free_slot = after(free_slot);
    }
    gemm.finish();
}

}  // namespace tile
