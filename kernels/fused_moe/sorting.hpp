// Lists the pairs by expert, in CK's layout. Experts ascend, tokens ascend within an expert, and each
// expert's list is padded to whole tiles of `unit` rows. An expert with no pairs gets no tile. With unit = 4
// and "-" for padding:
//
//   sorted_token_ids    | t0 t1 t2 t4 | t5 -  -  -  | t0 t3 -  -  |
//   sorted_expert_ids   |      0      |      0      |      3      |
#pragma once

#include "routing.hpp"
#include "tile/platform/lane_rank.hpp"
#include "tile/tile.hpp"

namespace tile::moe {

// An entry of sorted_token_ids. In a row of padding, the token is one past the last.
struct SortedId {
    u32 bits;

    static TILE_DEVICE SortedId of(u32 token, u32 slot) { return {token | slot << 24}; }
    TILE_DEVICE int token() const { return bits & 0xFFFFFF; }
    TILE_DEVICE int slot() const { return bits >> 24; }
};

struct SortingArguments : Routing {
    const float* topk_weights;
    SortedId* sorted_token_ids;
    float* sorted_weights;
    i32* sorted_expert_ids;
    i32* total_tokens_post_pad;  // the rows in use, then the tokens
    u32x4* zeroed;               // the buffer that the GEMM adds to
    i64 tokens, unit;
    i64 sorting_blocks, sorted_span;  // the blocks that sort, and the pairs that each places
    i64 zeroed_chunks, zeroed_span;   // the total, and the part of each block after those
};

// Each block counts all the ids, and then places its own range of the pairs. Counting is cheap beside the
// GEMMs, and this takes one launch because blocks exchange nothing.
//
// `rows` has an entry in LDS for each expert: first its number of pairs, then the row for its next pair.
template <class C>
struct Sorting {
    static constexpr int threads = C::threads, waves = threads / wave_size, batch = 8;

    // Adds the pairs before `end` to their experts' entries, with several loads in flight.
    static TILE_DEVICE void count(const SortingArguments& a, u32* rows, int end) {
        for (int first = thread_id(); first < end; first += batch * threads) {
            u32 ids[batch];
            a.load_experts<C>(ids, [&](int i) { return min(first + i * threads, end - 1); });
            sweep_span<batch>([&](int i) {
                if (first + i * threads < end && ids[i] < u32(a.experts)) atomic_add(rows + ids[i], 1u);
            });
        }
        block_sync();
    }

    // Adds the block's values to `total`, and returns what it was after those of the threads before this one.
    static TILE_DEVICE u32 prefix_sum(u32 value, u32& total) {
        struct WaveSums { u32 of[waves]; };
        auto& wave_sums = shared<WaveSums>().of;
        u32 sum = value;
        for (int distance = 1; distance < wave_size; distance *= 2) {
            const u32 lower = shuffle(sum, max(lane_id() - distance, 0));
            if (lane_id() >= distance) sum += lower;
        }
        if (lane_id() == wave_size - 1) wave_sums[thread_id() / wave_size] = sum;
        block_sync();
        u32 before = total + sum - value;
        sweep_span<waves>([&](int wave) {
            total += wave_sums[wave];
            if (wave < thread_id() / wave_size) before += wave_sums[wave];
        });
        block_sync();
        return before;
    }

    // A wave writes the expert of each of an expert's tiles, and the padding of the last.
    static TILE_DEVICE void write_tiles(const SortingArguments& a, u32 expert, u32 first_tile, u32 pairs) {
        const u32 unit = u32(a.unit), tiles = (pairs + unit - 1) / unit;
        for (u32 tile = lane_id(); tile < tiles; tile += wave_size)
            a.sorted_expert_ids[first_tile + tile] = expert;
        for (u32 row = pairs + lane_id(); row < tiles * unit; row += wave_size) {
            a.sorted_token_ids[first_tile * unit + row] = SortedId::of(a.tokens, a.topk);
            a.sorted_weights[first_tile * unit + row] = 0.0f;
        }
    }

    // Turns each expert's count into its first row. The blocks take turns at writing the experts' tiles.
    static TILE_DEVICE void lay_out(const SortingArguments& a, u32* rows, u32 block) {
        const u32 unit = u32(a.unit), experts = u32(a.experts);
        u32 tiles = 0;
        for (u32 first = 0; first < experts; first += threads) {
            const u32 expert = first + thread_id(), pairs = expert < experts ? rows[expert] : 0;
            const u32 first_tile = prefix_sum((pairs + unit - 1) / unit, tiles);
            if (expert < experts) rows[expert] = first_tile * unit;
            for (u64 own = ballot(pairs && expert % u32(a.sorting_blocks) == block); own; own &= own - 1) {
                const int lane = popcount(~own & (own - 1));
                write_tiles(a, expert - lane_id() + lane, shuffle(first_tile, lane), shuffle(pairs, lane));
            }
        }
        if (block == 0 && thread_id() == 0) {
            a.total_tokens_post_pad[0] = tiles * unit;
            a.total_tokens_post_pad[1] = i32(a.tokens);
        }
        block_sync();
    }

    // Lists a pair for each thread, from `first`. Ballots keep their order within a wave, and the waves take
    // turns.
    static TILE_DEVICE void place(const SortingArguments& a, u32* rows, int first, int end) {
        const u32 pair = min(first + thread_id(), end - 1);
        const float weight = a.topk_weights[pair];
        const u32 expert = a.expert_of<C>(pair);
        const bool listed = first + thread_id() < end && expert < u32(a.experts);
        u64 same_expert = ballot(listed);
        for (u32 bit = 1; bit < u32(a.experts); bit *= 2)
            same_expert &= ballot(expert & bit) ^ (expert & bit ? 0 : ~0ull);
        u32 row = votes_of_lower_lanes(same_expert);
        for (int wave = 0; wave < waves && first + wave * wave_size < end; ++wave) {
            if (wave == thread_id() / wave_size) {
                if (listed) row += rows[expert];
                wave_sync();
                if (listed) atomic_add(rows + expert, 1u);
            }
            block_sync();
        }
        if (!listed) return;
        a.sorted_token_ids[row] = SortedId::of(pair / u32(a.topk), pair % u32(a.topk));
        a.sorted_weights[row] = weight;
    }

    static TILE_DEVICE void sort(const SortingArguments& a, u32 block) {
        u32* rows = dynamic_shared<u32>();
        const int pairs = int(a.tokens * a.topk), start = min(int(block * a.sorted_span), pairs);
        const int end = min(start + int(a.sorted_span), pairs);
        for (int expert = thread_id(); expert < a.experts; expert += threads) rows[expert] = 0;
        block_sync();
        count(a, rows, pairs);
        lay_out(a, rows, block);
        count(a, rows, start);
        for (int first = start; first < end; first += threads) place(a, rows, first, end);
    }

    static TILE_DEVICE void zero(const SortingArguments& a, i64 block) {
        const i64 end = min((block + 1) * a.zeroed_span, a.zeroed_chunks);
        for (i64 at = block * a.zeroed_span + thread_id(); at < end; at += threads)
            store_unit<Cache::keep>(a.zeroed + at, u32x4{});
    }
};

}  // namespace tile::moe

template <class C>
TILE_DEVICE void moe_sorting(const tile::moe::SortingArguments& a) {
    using Sorting = tile::moe::Sorting<C>;
    if (tile::block_id() < a.sorting_blocks) Sorting::sort(a, tile::u32(tile::block_id()));
    else Sorting::zero(a, tile::block_id() - a.sorting_blocks);
}
