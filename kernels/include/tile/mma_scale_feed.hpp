// How the scales that change along K get to the lanes: a word for each row of A and each Format::row_group
// columns, and the fp32 scales of the weights' blocks. Like the other feeds, this one has G::depth slots.
#pragma once

#include "tile/mma_formats.hpp"

namespace tile {

// A group is Format::row_group columns.
struct ScaleSource {
    const void* of_rows;         // as [A's rows, groups]
    const float* of_weights[2];  // by group, for this wave's even warp tiles along N and its odd ones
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

template <class G, bool InLds = has_async_copy>
struct ScaleFeed {
    using Groups = ScaleGroups<G>;
    // A group's words in LDS are those of the rows, and then two for each wave.
    static constexpr int words = G::block_m + 2 * G::waves, held = (G::block_m + G::threads - 1) / G::threads;
    static constexpr int extent = (G::depth * Groups::per_step * words + 3) / 4;

    u32* lds;
    Groups groups;
    const u32 *rows[held], *weights;

    template <class RowOf>
    TILE_DEVICE ScaleFeed(const G&, u32x4* lds, const ScaleSource& source, int row_chunks, RowOf row_of)
        : lds(reinterpret_cast<u32*>(lds)), groups(row_chunks) {
        sweep_span<held>([&](int i) {
            rows[i] = groups.of_row(source, row_of(min(i * G::threads + thread_id(), G::block_m - 1)));
        });
        weights = reinterpret_cast<const u32*>(thread_id() % 2 ? source.of_weights[1] : source.of_weights[0]);
    }

    TILE_DEVICE void fetch(const G& gemm, int step, int slot) {
        sweep_span<Groups::per_step>([&](int group) {
            u32* to = at(slot, group);
            const u32 along = groups.index(step, group);
            sweep_span<held>([&](int i) {
                const int row = i * G::threads + thread_id();
                if (row < G::block_m) copy_word_async(to + row, rows[i] + along);
            });
            if (lane_id() < 2) copy_word_async(to + G::block_m + 2 * gemm.wave + lane_id(), weights + along);
        });
    }

    TILE_DEVICE GroupScales<G> of(const G& gemm, int slot, int r, int k) const {
        const u32* from = at(slot, u32(gemm.first_chunk(k)) / Groups::chunks);
        GroupScales<G> scales;
        G::for_each_run_of_tile(
            [&](int e, Index own) { scales.of_rows[e / G::Core::run] = from[gemm.first_row(r) + own.row]; });
        sweep_span<2>(
            [&](int i) { scales.of_weights[i] = bit_cast<float>(from[G::block_m + 2 * gemm.wave + i]); });
        return scales;
    }

private:
    TILE_DEVICE u32* at(int slot, u32 group) const { return lds + (slot * Groups::per_step + group) * words; }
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
    template <class G> TILE_DEVICE void fetch(const G&, int, int) {}
    template <class G> TILE_DEVICE void fetch_rows(const G&, int, int) {}
    template <class G> TILE_DEVICE void fetch_weights(const G&, int, int) {}
    TILE_DEVICE void read(int, int, int) {}
};

}  // namespace tile
