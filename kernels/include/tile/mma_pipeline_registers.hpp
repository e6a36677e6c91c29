// A loop that prefetches from global memory into registers, a whole step at a time.
#pragma once

#include "tile/sweep.hpp"

namespace tile {

// The Depth slots are registers, which cannot be indexed at run time, so the loop is unrolled Depth times.
// It must keep a single entry and a single exit, even though that fetches steps past the last: otherwise the
// compiler keeps second copies of the slots and waits for loads that it does not need yet.
template <int Depth, class Fetch, class StoreToLds, class Use>
TILE_DEVICE void pipeline_through_registers(int steps, Fetch fetch, StoreToLds store_to_lds, Use use) {
    sweep_span<Depth - 1>([&](int step) {
        fetch(step, step);
        pin_loads();
    });
    int first = 0;
    do {
        sweep_span<Depth>([&](int slot) {
            fetch(first + slot + Depth - 1, (slot + Depth - 1) % Depth);
            pin_loads();
            if (slot == 0 || first + slot < steps) {
                store_to_lds(first + slot, slot);
                use(first + slot, slot);
            }
            pin_loads();
        });
        first += Depth;
    } while (first < steps);
}

}  // namespace tile
