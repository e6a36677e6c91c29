// What the MoE's GEMM kernels have in common: a block finds its tile of sorted rows, gathers those rows, and
// multiplies them by one slice of the tile's expert. tile/mma.hpp defines chunk, strip, run and slot.
// A tile is block_m sorted rows of one expert, and slices divide the output columns.
#pragma once

#include "sorting.hpp"
#include "tile/mma.hpp"

namespace tile::moe {

struct GemmArguments : BlockOrder {
    const void* rows;      // x, or y for the down projection alone
    const u32x4 *w1, *w2;  // shuffled
    void* result;
    // Where the format has them, and they are not within the weights.
    const float *row_scales, *weight_scales;
    void* result_scales;
    const float *w1_bias, *w2_bias;
    const SortedId* sorted_token_ids;
    const float* sorted_weights;
    const i32 *sorted_expert_ids, *total_tokens_post_pad;
    i64 tokens, hidden, intermediate, topk;
    float limit;
};

// One of an expert's rows. For padding, the token and the pair are negative.
struct RoutedRow {
    int token, pair;  // a pair is token * topk + slot

    static TILE_DEVICE RoutedRow of(const GemmArguments& a, SortedId id) {
        if (id.token() >= int(a.tokens)) return {-1, -1};
        return {id.token(), id.token() * int(a.topk) + id.slot()};
    }
};

// The block's tile of sorted rows, its expert, and its slice of the columns.
struct ExpertTile {
    i64 first_row;
    int expert, slice;

    TILE_DEVICE RoutedRow row(const GemmArguments& a, int i) const {
        return RoutedRow::of(a, a.sorted_token_ids[first_row + i]);
    }
};

// Maps this block to a tile and a slice. Returns false if it has none, as the grid is sized for the worst
// routing.
TILE_DEVICE bool find_tile(const GemmArguments& a, u32 block_m, ExpertTile& found) {
    u32 tile, slice;
    if (!a.find(u32(a.total_tokens_post_pad[0]) / block_m, tile, slice)) return false;
    found = {i64(tile) * block_m, int(uniform(a.sorted_expert_ids[tile])), int(slice)};
    return true;
}

// The ids and routing weights of the rows that a wave has sums for, spread over its lanes. In LDS they would
// make a tile of 128 rows too large for two blocks to share a compute unit.
//
// `row` is a row of the wave's r-th warp tile. All lanes must call together.
template <class G>
struct WaveRows {
    static constexpr int size = G::Core::size, count = G::repeat_m * size;
    static constexpr int held = (count + wave_size - 1) / wave_size;

    u32 ids[held];
    float weights[held];

    TILE_DEVICE WaveRows(const GemmArguments& a, const G& gemm, const ExpertTile& tile) {
        sweep_span<held>([&](int i) {
            const u32 own = u32(i * wave_size + lane_id()) % count;
            const i64 row = tile.first_row + gemm.first_row(own / size) + own % size;
            ids[i] = a.sorted_token_ids[row].bits;
            weights[i] = a.sorted_weights[row];
        });
    }

    TILE_DEVICE RoutedRow routed(const GemmArguments& a, int r, int row) const {
        return RoutedRow::of(a, {shuffle(ids[r * size / wave_size], r * size % wave_size + row)});
    }

    // Multiplies each of the wave's sums by the routing weight of its row.
    TILE_DEVICE void apply_weights(G& gemm) const { multiply(gemm, weights); }

    // The same by factor_of(the row, its routing weight).
    template <class FactorOf>
    TILE_DEVICE void multiply(G& gemm, const GemmArguments& a, FactorOf factor_of) const {
        float factors[held];
        sweep_span<held>([&](int i) { factors[i] = factor_of(RoutedRow::of(a, {ids[i]}), weights[i]); });
        multiply(gemm, factors);
    }

private:
    static TILE_DEVICE void multiply(G& gemm, const float* factors) {
        sweep_span<G::repeat_m>([&](int r) {
            G::for_each_run_of_tile([&](int e, Index at) {
                const u32 bits = bit_cast<u32>(factors[r * size / wave_size]);
                const float factor = bit_cast<float>(shuffle(bits, r * size % wave_size + at.row));
                sweep_span<G::repeat_n>([&](int q) {
                    sweep_span<G::Core::run>([&](int i) { gemm.sums[r][q][e + i] *= factor; });
                });
            });
        });
    }
};

// An expert's matrix of `height` rows of `width` weights.
template <class Format>
TILE_DEVICE ShuffledMatrix expert_matrix(const u32x4* all, i64 index, i64 height, i64 width) {
    return ShuffledMatrix::of(all, index, height, stored_chunks<Format>(width / (128 / Format::bits)));
}

template <class C>
inline constexpr Cache weight_hint = C::stream_weights ? Cache::stream : Cache::keep;

// The block's dynamic LDS. The plan computes the size separately, and this checks that the two agree.
template <class C, int Extent>
TILE_DEVICE u32x4* block_lds() {
    static_assert(Extent * sizeof(u32x4) == C::lds_bytes, "the plan and the kernel disagree about LDS");
    return dynamic_shared<u32x4>();
}

}  // namespace tile::moe
