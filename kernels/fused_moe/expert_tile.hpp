// What the MoE's GEMM kernels have in common: a block finds its tile of sorted rows, gathers those rows, and
// multiplies them by one slice of the tile's expert. tile/mma.hpp defines chunk, strip, run and slot.
//
//                           slice 0   slice 1   slice 2     slices divide the output columns
//                         +---------+---------+---------+
//   expert 0   tile 0     | block 0 | block 2 | block 4 |   a tile is block_m sorted rows of one expert
//              tile 1     | block 1 | block 3 | block 5 |
//                         +---------+---------+---------+   blocks are numbered here for group_m = 2
//   expert 3   tile 2     | block 6 | block 7 | block 8 |   and one chiplet
//                         +---------+---------+---------+
#pragma once

#include "sorting.hpp"
#include "tile/mma.hpp"

namespace tile::moe {

struct GemmArguments {
    const void* rows;      // x, or y for the down projection alone
    const u32x4 *w1, *w2;  // shuffled
    void* result;
    const SortedId* sorted_token_ids;
    const float* sorted_weights;
    const i32 *sorted_expert_ids, *total_tokens_post_pad;
    i64 tokens, hidden, intermediate, topk;
    i64 slices, group_m, chiplets;
};

// A tile of sorted rows, and a slice of the columns.
struct BlockCoord { u32 tile, slice; };

// Maps this block to a tile and a slice. Returns false if it has none, as the grid is sized for the worst
// routing.
//
// Consecutive ids cover group_m tiles of one slice before the next slice, so that concurrent blocks reuse
// both rows and weights. The GPU assigns blocks round-robin to chiplets, which have separate caches, so the
// ids are remapped to give each chiplet one contiguous range.
TILE_DEVICE bool find_block_coord(const GemmArguments& a, u32 block_m, BlockCoord& coord) {
    const u32 tiles = u32(a.total_tokens_post_pad[0]) / block_m, blocks = tiles * u32(a.slices);
    const u32 chiplets = u32(a.chiplets), per_chiplet = (blocks + chiplets - 1) / chiplets;
    const u32 on_chiplet = u32(block_id()) / chiplets;
    const u32 id = u32(block_id()) % chiplets * per_chiplet + on_chiplet;
    if (on_chiplet >= per_chiplet || id >= blocks) return false;
    const u32 height = min(u32(a.group_m), tiles), first = id / (height * u32(a.slices)) * height;
    const u32 within = id - first * u32(a.slices), group_height = min(height, tiles - first);
    coord = {first + within % group_height, within / group_height};
    return true;
}

// The token, pair and routing weight of each row of a tile. It is kept in LDS.
template <int Rows>
struct TileRows {
    i32 token[Rows], pair[Rows];  // negative for padding; a pair is token * topk + slot
    float weight[Rows];

    template <int Threads>
    TILE_DEVICE void load(const GemmArguments& a, u32 tile) {
        for (int row = thread_id(); row < Rows; row += Threads) {
            const SortedId id = a.sorted_token_ids[i64(tile) * Rows + row];
            weight[row] = a.sorted_weights[i64(tile) * Rows + row];
            token[row] = id.token() < a.tokens ? id.token() : -1;
            pair[row] = id.token() < a.tokens ? id.token() * int(a.topk) + id.slot() : -1;
        }
        operand_sync();
    }
};

// A block's dynamic LDS. The operands come first, so that they are aligned. The plan computes the size
// separately, and `get` checks that the two agree.
template <class C, int Extent>
struct Lds {
    u32x4 operands[Extent];
    TileRows<C::block_m> tile_rows;

    static TILE_DEVICE Lds& get() {
        static_assert(sizeof(Lds) == C::lds_bytes, "the plan and the kernel disagree about LDS");
        return *dynamic_shared<Lds>();
    }
};

// One expert's shuffled matrix, of `height` rows.
struct Matrix {
    const u32x4* first;
    int height, row_chunks;

    static TILE_DEVICE Matrix of(const u32x4* all, i64 index, i64 height, i64 k) {
        return {all + index * height * (k / chunk_elements), int(height), int(k / chunk_elements)};
    }

    // The strip that starts at `row`. Past the end it is the last strip, whose results are then discarded.
    TILE_DEVICE const u32x4* strip(int row) const {
        return first + i64(min(row, height - strip_rows)) * row_chunks;
    }
};

template <class C>
inline constexpr Cache weight_hint = C::stream_weights ? Cache::stream : Cache::keep;

// Multiplies gathered rows by weights, over the whole of K.
template <class C, class G>
struct Projection {
    using Weights = WeightFeed<G, weight_hint<C>>;
    static constexpr int extent = max(RowFeed<G>::extent + Weights::extent, G::split_k_extent);

    // Returns whether this wave holds finished sums. The caller may then reuse the LDS.
    template <class StripOf>
    static TILE_DEVICE bool run(G& gemm, u32x4* lds, const void* matrix, const i32* row_of, int row_chunks,
                                StripOf strip_of) {
        RowFeed<G> rows(lds, matrix, row_chunks, [&](int row) { return row_of[row]; });
        Weights weights{lds + RowFeed<G>::extent};
        gemm.template pipeline<true>(
            (row_chunks + G::chunks - 1) / G::chunks,
            [&](int step, int slot) {
                rows.fetch(step, slot);
                weights.fetch(gemm, strips(strip_of, step * G::chunks, row_chunks), slot);
            },
            [&](int step, int slot) {
                rows.store_to_lds(step, slot);
                operand_sync();
            },
            [&](int step, int slot) { gemm.multiply(rows.view(step, slot), weights, slot); });
        return gemm.reduce_split_k(lds);
    }
};

// Narrows value_of(i), for each i of a run, into a tile in LDS.
template <class T, int Run, class View, class ValueOf>
TILE_DEVICE void store_run(const View& lds, u32 row, u32 col, ValueOf value_of) {
    Vector<float, Run> values;
    sweep_span<Run>([&](int i) { values.set(i, value_of(i)); });
    narrow<T>(values).store(reinterpret_cast<T*>(lds.at(row, col / chunk_elements)) + col % chunk_elements);
}

// Copies row i of a tile in LDS to row row_of[i] of a 16-bit matrix, in whole chunks. Skips negative rows.
template <int Threads, class View>
TILE_DEVICE void scatter_rows(const View& lds, void* matrix, const i32* row_of, int row_chunks,
                              int first_chunk) {
    using Partition = RowPartition<View::rows, View::chunks, Threads>;
    operand_sync();
    sweep_span<Partition::rows>([&](int r) {
        const i64 row = Partition::inside(r) ? row_of[Partition::row(r)] : -1;
        sweep_span<Partition::chunks>([&](int q) {
            const int chunk = first_chunk + Partition::chunk(q);
            if (row >= 0 && chunk < row_chunks)
                store_unit<Cache::keep>(
                    static_cast<u32x4*>(matrix) + row * row_chunks + chunk,
                    load_unit<Cache::keep>(lds.at(Partition::row(r), Partition::chunk(q))));
        });
    });
}

}  // namespace tile::moe
