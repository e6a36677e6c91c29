// The main loop of a matrix product on chips that prefetch from global memory into registers.
//
// A wave issues in order, so the matrix core idles while it issues a burst of memory operations or waits for
// one. This loop spreads them between the multiplications, well ahead of their use, and pins them there. A
// group is one warp tile of A times the wave's warp tiles of B. In a step with two warp tiles along K:
//
//   groups   | k = 0: r = 0, 1, 2, ...            | k = 1: r = 0, 1, 2, ...            |
//   B        |                          | refill  |                          | refill  |
//   A        | store the next step's to LDS, and refill their registers | barrier      |
//   LDS      | read A, a few groups ahead                               | next step's  |
#pragma once

#include "tile/mma_feeds.hpp"
#include "tile/mma_products.hpp"

namespace tile {

template <class G, class Weights, class StripOf>
struct InterleavedLoop {
    using Rows = RowFeed<G>;
    using Core = typename G::Core;
    static constexpr int depth = G::depth, groups = G::repeat_k * G::repeat_m;
    // Enough multiplications between a read from LDS and its use to cover the latency.
    static constexpr int ahead = min(G::repeat_n * Core::size >= 64 ? 2 : 3, groups);
    static constexpr int barrier_group = groups - ahead;

    G& gemm;
    Rows& rows;
    Weights& weights;
    Products<G>& products;
    StripOf strip_of;
    // A's warp tiles, by group. Only `ahead` + 1 are in use at a time.
    typename Core::Operand a[depth][groups];

    // The slots are registers, which cannot be indexed at run time, so a pass of the loop is `depth` steps.
    // It has no branch, which would make the compiler wait for every load.
    //
    // K is padded with zeros to whole passes. Its last pass is multiplied first, so that only the prologue
    // has to test for padding.
    TILE_DEVICE void run(int steps) {
        const int last_pass = (steps - 1) / depth * depth, end = last_pass + depth;
        // The prologue issues a pass's loads in the same order, so that the loop's waits hold from the start.
        sweep_span<depth>([&](int slot) { run_step<false>(slot - depth, slot, last_pass + slot); });
        if (end * G::chunks != rows.row_chunks)
            sweep_span<depth - 1>([&](int i) { rows.clear_past_k(last_pass + i + 1, i + 1); });
        int first = 0;
        do {
            // When all is fetched, the loads go past the end, where they only repeat one cached chunk.
            const int fetched = first < last_pass ? first : end;
            sweep_span<depth>([&](int slot) { run_step<true>(first + slot, slot, fetched + slot); });
            first += depth;
        } while (first < end);
    }

private:
    // The multiplication after which a thread's i-th chunk of A goes to LDS. They are spread up to the
    // barrier.
    static TILE_DEVICE int store_time(int i) {
        const int group = i * barrier_group / Rows::own_chunks;
        return group * G::repeat_n + (group < barrier_group ? G::repeat_n / 2 : 0);
    }

    // Multiplies what a slot holds, and refills it with K's step `fetched`. `count` steps have gone before.
    template <bool Started>
    TILE_DEVICE void run_step(int count, int slot, int fetched) {
        if (!Started && slot == depth - 1) rows.clear_past_k(fetched - slot, 0);
        sweep_span<G::repeat_k>([&](int k) {
            StoredWeights<G> b[G::repeat_n];
            if (Started)
                sweep_span<G::repeat_n>([&](int q) { b[q] = weights.stored(gemm, slot, q, k).tile(k); });
            sweep_span<G::repeat_m>([&](int r) {
                sweep_span<G::repeat_n>([&](int q) {
                    if (Started) products.multiply(gemm, slot, r, q, k, a[slot][k * G::repeat_m + r], b[q]);
                    move_operands<Started>(count, slot, fetched, k * G::repeat_m + r, q);
                    if (r == G::repeat_m - 1)
                        weights.fetch(gemm, G::weights_of_step(strip_of, fetched, rows.row_chunks), slot, q,
                                      k);
                    pin_loads();
                });
            });
        });
    }

    // The work on A and on the scales that follows one multiplication.
    template <bool Started>
    TILE_DEVICE void move_operands(int count, int slot, int fetched, int group, int q) {
        const int next = (slot + 1) % depth;
        const bool feeds_next = Started || next == 0;
        sweep_span<Rows::own_chunks>([&](int i) {
            const int since = group * G::repeat_n + q - store_time(i);
            if (since == 0 && feeds_next) rows.store_chunk(buffer(count + 1, next), next, i);
            if (since == min(1, groups * G::repeat_n - 1)) rows.fetch_chunk(fetched, slot, i);
        });
        if (q == 0 && feeds_next && group == barrier_group) operand_sync();
        // The group whose operand is read now belongs to this step until the barrier, and then to the next.
        const bool is_own = group < barrier_group, reads = is_own ? Started : feeds_next;
        const int later = (group + ahead) % groups, later_slot = is_own ? slot : next;
        if (q == 0 && reads) read_a(is_own ? count : count + 1, later_slot, later);
        if (q == G::repeat_n / 2 && reads)
            products.scales.read(later_slot, later % G::repeat_m, later / G::repeat_m);
        if (q == G::repeat_n / 2 && group == barrier_group) products.scales.fetch_rows(gemm, fetched, slot);
        if (q == G::repeat_n - 1 && group == groups - 1) products.scales.fetch_weights(gemm, fetched, slot);
    }

    // Steps alternate between two buffers in LDS. With an even depth, the slot says which before run time.
    TILE_DEVICE auto buffer(int count, int slot) const { return rows.view(depth % 2 ? count : slot, slot); }

    TILE_DEVICE void read_a(int count, int slot, int group) {
        a[slot][group] = Core::load_a(buffer(count, slot), gemm.first_row(group % G::repeat_m),
                                      gemm.first_chunk(group / G::repeat_m));
    }
};

}  // namespace tile
