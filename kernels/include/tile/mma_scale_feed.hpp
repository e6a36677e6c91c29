// How the scales that change along K get to the lanes: a word for each row of A and each Format::row_group
// columns, and the fp32 scales of the weights' blocks.
#pragma once

#include "tile/mma_formats.hpp"

namespace tile {

// A group is Format::row_group columns.
struct ScaleSource {
    const void* of_rows;         // as [A's rows, groups]
    const float* of_weights[2];  // by group, for the two blocks of weights that this wave's columns lie in
    // A bit for each of the wave's warp tiles along N, set if it lies in the second block.
    u32 in_second = 0xaaaaaaaa;
};

// What a lane needs to scale its sums over one group, in one row of warp tiles.
template <class G>
struct GroupScales {
    u32 of_rows[G::lane_sums / G::Core::run];  // by run
    float of_weights[2];
};

template <class G>
struct ScaleGroups {
    static constexpr int chunks = G::Format::row_group / G::Core::chunk_elements,
                         per_step = G::chunks / chunks;

    int count;

    TILE_DEVICE explicit ScaleGroups(int row_chunks) : count((row_chunks + chunks - 1) / chunks) {}

    // Past the end of K this repeats the last group, whose scales then multiply zeros.
    TILE_DEVICE u32 index(int step, u32 within) const {
        return min(step * per_step + within, u32(count - 1));
    }

    TILE_DEVICE const u32* of_row(const ScaleSource& source, int row) const {
        return static_cast<const u32*>(source.of_rows) + i64(max(row, 0)) * count;
    }
};

// Each row's scales lie in a cache line of their own, so copying one from each touches as many lines as a
// whole step of A does. They therefore come in batches of at least four groups, which wait in a ring of their
// own.
template <class G, bool InLds = has_async_copy>
struct ScaleFeed {
    using Groups = ScaleGroups<G>;
    static constexpr u32 batch_steps = (3 + Groups::per_step) / Groups::per_step,
                         batch = batch_steps * Groups::per_step,
                         ring = (G::depth - 2 + batch_steps) / batch_steps + 1;
    // A batch in LDS has the words of each row, and then those of two blocks of weights for each wave.
    static constexpr int row_words = G::block_m * batch, words = row_words + 2 * G::waves * batch;
    static constexpr int extent = (ring * words + 3) / 4, held = (row_words + G::threads - 1) / G::threads;
    static constexpr int own_groups = G::repeat_k / G::k_span;

    u32* lds;
    Groups groups;
    const u32 *rows[held], *weights;
    GroupScales<G> of_step[own_groups][G::repeat_m];

    template <class RowOf>
    TILE_DEVICE ScaleFeed(const G&, u32x4* lds, const ScaleSource& source, int row_chunks, RowOf row_of)
        : lds(reinterpret_cast<u32*>(lds)), groups(row_chunks) {
        sweep_span<held>([&](int i) {
            const int row = u32(i * G::threads + thread_id()) / batch;
            rows[i] = groups.of_row(source, row_of(min(row, G::block_m - 1)));
        });
        weights = reinterpret_cast<const u32*>(thread_id() % 2 ? source.of_weights[1] : source.of_weights[0]);
    }

    TILE_DEVICE void fetch(const G& gemm, int step) {
        if (step % batch_steps) return;
        u32* to = batch_of(step);
        sweep_span<held>([&](int i) {
            const u32 own = i * G::threads + thread_id();
            if (own < row_words) copy_word_async(to + own, rows[i] + groups.index(step, own % batch));
        });
        sweep_span<(2 * batch + wave_size - 1) / wave_size>([&](int pass) {
            const u32 own = pass * wave_size + u32(thread_id()) % wave_size;
            if (own < 2 * batch)
                copy_word_async(to + row_words + 2 * gemm.wave * batch + own,
                                weights + groups.index(step, own / 2));
        });
    }

    // Comes before the step's fetches, since a read of LDS would wait behind their copies.
    TILE_DEVICE void read_step(const G& gemm, int step) {
        const u32* from = batch_of(step);
        sweep_span<own_groups>([&](int i) {
            const u32 group =
                step % batch_steps * Groups::per_step + u32(gemm.first_chunk(i * G::k_span)) / Groups::chunks;
            const u32* of_weights = from + row_words + 2 * (gemm.wave * batch + group);
            sweep_span<G::repeat_m>([&](int r) {
                GroupScales<G>& own = of_step[i][r];
                G::for_each_run_of_tile([&](int e, Index at) {
                    own.of_rows[e / G::Core::run] = from[(gemm.first_row(r) + at.row) * batch + group];
                });
                sweep_span<2>([&](int q) { own.of_weights[q] = bit_cast<float>(of_weights[q]); });
            });
        });
    }

    TILE_DEVICE GroupScales<G> of(const G&, int, int r, int k) const { return of_step[k / G::k_span][r]; }

private:
    TILE_DEVICE u32* batch_of(u32 step) const { return lds + step / batch_steps % ring * words; }
};

// A wave loads its rows' scales spread over its lanes, and `read` shuffles them to the lanes that need them.
// In LDS they would make a tile of 128 rows too large for two blocks to share a compute unit.
template <class G>
struct ScaleFeed<G, false> {
    using Groups = ScaleGroups<G>;
    static constexpr int extent = 0, size = G::Core::size, own_groups = G::repeat_k / G::k_span;
    static constexpr int count = G::repeat_m * size, held = (count + wave_size - 1) / wave_size;
    static_assert(G::lane_sums == G::Core::run, "a lane's sums must lie in one row");

    Groups groups;
    const u32* rows[held];
    const float* weights[2];
    u32 spread[G::depth][own_groups][held], of_rows[G::depth][own_groups][G::repeat_m];
    float of_weights[G::depth][own_groups][2];

    template <class RowOf>
    TILE_DEVICE ScaleFeed(const G& gemm, u32x4*, const ScaleSource& source, int row_chunks, RowOf row_of)
        : groups(row_chunks) {
        sweep_span<held>([&](int i) {
            const u32 own = u32(i * wave_size + lane_id()) % count;
            rows[i] = groups.of_row(source, row_of(gemm.first_row(own / size) + own % size));
        });
        // Scalar loads return in any order, so waiting for one would mean waiting for every read of LDS too.
        const u32 zero = opaque(0);
        sweep_span<2>([&](int i) { weights[i] = source.of_weights[i] + zero; });
    }

    TILE_DEVICE void fetch_rows(const G& gemm, int step, int slot) {
        sweep_span<own_groups>([&](int group) {
            sweep_span<held>([&](int i) { spread[slot][group][i] = rows[i][along(gemm, step, group)]; });
        });
    }

    TILE_DEVICE void fetch_weights(const G& gemm, int step, int slot) {
        // The 4-bit formats have theirs within the weights.
        if (G::Format::bits == 4) return;
        sweep_span<own_groups>([&](int group) {
            sweep_span<2>([&](int i) { of_weights[slot][group][i] = weights[i][along(gemm, step, group)]; });
        });
    }

    // Comes some time before `of`, to cover the shuffle's latency.
    TILE_DEVICE void read(int slot, int r, int k) {
        if (k % G::k_span == G::k_span - 1)
            of_rows[slot][k / G::k_span][r] = shuffle(spread[slot][k / G::k_span][r * size / wave_size],
                                                      r * size % wave_size + G::Core::position(0).row);
    }

    TILE_DEVICE GroupScales<G> of(const G&, int slot, int r, int k) const {
        const float* own = of_weights[slot][k / G::k_span];
        return {{of_rows[slot][k / G::k_span][r]}, {own[0], own[1]}};
    }

private:
    TILE_DEVICE u32 along(const G& gemm, int step, int group) const {
        return groups.index(step, u32(gemm.first_chunk(group * G::k_span)) / Groups::chunks);
    }
};

// For a format with no such scales.
struct NoScaleFeed {
    static constexpr int extent = 0;

    template <class... Unused> TILE_DEVICE explicit NoScaleFeed(const Unused&...) {}
    template <class G> TILE_DEVICE void fetch(const G&, int) {}
    template <class G> TILE_DEVICE void read_step(const G&, int) {}
    template <class G> TILE_DEVICE void fetch_rows(const G&, int, int) {}
    template <class G> TILE_DEVICE void fetch_weights(const G&, int, int) {}
    TILE_DEVICE void read(int, int, int) {}
};

}  // namespace tile
