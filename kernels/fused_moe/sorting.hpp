// Lists the pairs by expert, in CK's layout. A pair is a token and one of its top-k slots, numbered
// token * topk + slot. Experts ascend, tokens ascend within an expert, and each expert's list is padded to
// whole tiles of `unit` rows. An expert with no pairs gets no tile. With unit = 4 and "-" for padding:
//
//   sorted_token_ids    | t0 t1 t2 t4 | t5 -  -  -  | t0 t3 -  -  |
//   sorted_expert_ids   |      0      |      0      |      3      |
#pragma once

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

struct SortingArguments {
    const i32* topk_ids;
    const float* topk_weights;
    SortedId* sorted_token_ids;
    float* sorted_weights;
    i32* sorted_expert_ids;
    i32* total_tokens_post_pad;  // the rows in use, then the tokens
    u32x4* zeroed;               // the buffer that the GEMM adds to
    i64 tokens, experts, topk, unit;
    i64 zeroed_chunks, zeroed_span;  // the total, and the part of each block after the experts'
};

// Each expert has a block, which reads all the ids. That is cheap beside the GEMMs, and takes one launch
// because blocks exchange nothing. Each wave reads a contiguous range of ids, so ballots keep their order.
template <int Threads>
struct Sorting {
    static constexpr int waves = Threads / wave_size, batch = 8;

    struct WaveCounts {
        struct { u32 own_pairs, earlier_tiles; } of_wave[waves];
    };

    // Calls body(pair, expert) for this wave's range, with several loads in flight. Past the end, the expert
    // is ~0.
    template <class Body>
    static TILE_DEVICE void scan(const SortingArguments& a, Body body) {
        const int pairs = int(a.tokens * a.topk), per_wave = (pairs + Threads - 1) / Threads * wave_size;
        const int end = min(pairs, (wave_id() + 1) * per_wave);
        for (int first = wave_id() * per_wave; first < end; first += batch * wave_size) {
            u32 ids[batch];
            sweep_span<batch>(
                [&](int i) { ids[i] = a.topk_ids[min(first + i * wave_size + lane_id(), end - 1)]; });
            sweep_span<batch>([&](int i) {
                const int pair = first + i * wave_size + lane_id();
                if (first + i * wave_size < end) body(pair, pair < end ? ids[i] : ~0u);
            });
        }
    }

    static TILE_DEVICE void count(const SortingArguments& a, u32 expert, WaveCounts& wave_counts) {
        u32* counts = dynamic_shared<u32>();
        for (u32 earlier = thread_id(); earlier < expert; earlier += Threads) counts[earlier] = 0;
        block_sync();
        u32 own = 0, earlier_tiles = 0;
        scan(a, [&](int, u32 id) {
            // Counts the tiles of earlier experts: every unit-th pair of an expert starts one, in any order.
            if (id < expert) earlier_tiles += atomic_add(counts + id, 1u) % u32(a.unit) == 0;
            own += popcount(ballot(id == expert));
        });
        earlier_tiles = reduce_lanes<wave_size>(earlier_tiles, Sum{});
        if (lane_id() == 0) wave_counts.of_wave[thread_id() / wave_size] = {own, earlier_tiles};
        block_sync();
    }

    static TILE_DEVICE void list(const SortingArguments& a, u32 expert) {
        WaveCounts& wave_counts = shared<WaveCounts>();
        count(a, expert, wave_counts);
        const u32 unit = u32(a.unit), topk = u32(a.topk);
        u32 first_tile = 0, next = 0, end = 0;
        for (int wave = 0; wave < waves; ++wave) {
            first_tile += wave_counts.of_wave[wave].earlier_tiles;
            end += wave_counts.of_wave[wave].own_pairs;
            if (wave < thread_id() / wave_size) next = end;
        }
        next += first_tile * unit;
        end += first_tile * unit;
        scan(a, [&](u32 pair, u32 id) {
            const u64 own = ballot(id == expert);
            if (id == expert) a.sorted_token_ids[next + votes_of_lower_lanes(own)].bits = pair;
            next += popcount(own);
        });
        block_sync();
        // Fills in the weights, ids and padding. In the scan, the division and the load would stall a whole
        // wave for each pair found.
        const u32 end_tile = (end + unit - 1) / unit;
        for (u32 row = first_tile * unit + thread_id(); row < end_tile * unit; row += Threads) {
            const u32 pair = row < end ? a.sorted_token_ids[row].bits : 0;
            a.sorted_weights[row] = row < end ? a.topk_weights[pair] : 0.0f;
            a.sorted_token_ids[row] =
                row < end ? SortedId::of(pair / topk, pair % topk) : SortedId::of(a.tokens, topk);
        }
        for (u32 tile = first_tile + thread_id(); tile < end_tile; tile += Threads)
            a.sorted_expert_ids[tile] = expert;
        if (expert == a.experts - 1 && thread_id() == 0) {
            a.total_tokens_post_pad[0] = end_tile * unit;
            a.total_tokens_post_pad[1] = i32(a.tokens);
        }
    }

    static TILE_DEVICE void zero(const SortingArguments& a, i64 block) {
        const i64 end = min((block + 1) * a.zeroed_span, a.zeroed_chunks);
        for (i64 at = block * a.zeroed_span + thread_id(); at < end; at += Threads)
            store_unit<Cache::keep>(a.zeroed + at, u32x4{});
    }
};

}  // namespace tile::moe

template <class C>
TILE_DEVICE void moe_sorting(const tile::moe::SortingArguments& a) {
    using Sorting = tile::moe::Sorting<C::threads>;
    if (tile::block_id() < a.experts) Sorting::list(a, tile::u32(tile::block_id()));
    else Sorting::zero(a, tile::block_id() - a.experts);
}
