// How a block's shuffled weights get from global memory to its matrix cores, several steps ahead of their
// use.
//
// The feed has G::depth slots, and needs `extent` chunks of LDS. Where copies are asynchronous, the slots are
// in LDS. Elsewhere they are registers, and the weights bypass LDS.
#pragma once

#include "tile/mma_formats.hpp"

namespace tile {

// A lane's share of G::Format::ratio warp tiles of weights along K, as they are stored.
template <class G>
struct StoredWeights {
    using Core = typename G::Core;
    using Format = typename G::Format;

    typename Core::Operand codes;
    u32 scales[Core::pieces];

    // Those of the k-th warp tile, as the matrix cores take them.
    TILE_DEVICE StoredWeights tile(int k) const {
        if constexpr (Format::ratio == 1) return *this;
        else return {Core::template widen<Format>(codes, scales, k % Format::ratio)};
    }
};

template <class G, Cache Hint, bool InLds = has_async_copy>
struct WeightFeed {
    using Format = typename G::Format;
    using Scale = typename Format::Scale;
    static constexpr int chunks = G::chunks / Format::ratio, count = G::block_n / strip_rows;
    // The chunks that a strip's scales for one step take.
    static constexpr int scale_chunks = stored_chunks<Format>(strip_rows * chunks) - strip_rows * chunks;
    using View = BlockedTile<G::block_n, chunks>;
    static constexpr int extent = G::depth * (View::extent + count * scale_chunks);

    u32x4* lds;

    TILE_DEVICE View view(int slot) const { return {lds + slot * View::extent}; }

    // The Scale for a chunk of one of a strip's rows.
    TILE_DEVICE u32 scale(int slot, u32 strip, u32 row, u32 chunk) const {
        return reinterpret_cast<const Scale*>(scales_of(slot, strip))[scale_index<Format>(row, chunk)];
    }

    // A wave copies 512 consecutive bytes at a time: two chunks of a strip.
    template <class Source>
    TILE_DEVICE void fetch(const G& gemm, const Source& source, int slot) {
        const u32 lane = u32(thread_id()) % wave_size;
        sweep_span<(count + G::waves - 1) / G::waves>([&](int i) {
            const int strip = i * G::waves + gemm.wave;
            if ((i + 1) * G::waves > count && strip >= count) return;
            const u32x4* first = source.strip_of(strip) + lane + source.first_chunk * strip_rows;
            u32x4* to = view(slot).at(strip * strip_rows, 0, lane % strip_rows, lane / strip_rows);
            sweep_span<chunks / 2>([&](int pair) {
                // A row of 16-bit values is an even number of chunks.
                const int own = 2 * pair + (Format::bits == 16 ? 0 : lane / strip_rows);
                copy_async<Hint>(to + 2 * pair * View::next_chunk, first + pair * wave_size,
                                 source.holds(own));
            });
            if constexpr (scale_chunks > 0) fetch_scales(source, slot, strip, lane);
        });
    }

    TILE_DEVICE StoredWeights<G> stored(const typename G::Geometry& gemm, int slot, int q, int k) const {
        const u32 col = gemm.first_col(q), chunk = u32(gemm.first_chunk(k)) / Format::ratio;
        StoredWeights<G> weights{G::Core::load_b(view(slot), col, chunk)};
        if constexpr (scale_chunks > 0) {
            sweep_span<G::Core::pieces>([&](int i) {
                const Index at = G::Core::piece_of_b(i);
                weights.scales[i] = scale(slot, col / strip_rows, at.row, chunk + at.col);
            });
        }
        return weights;
    }

    TILE_DEVICE auto operand(const typename G::Geometry& gemm, int slot, int q, int k) const {
        static_assert(Format::ratio == 1, "call `stored` once for each `ratio` warp tiles");
        return stored(gemm, slot, q, k).codes;
    }

private:
    TILE_DEVICE u32x4* scales_of(int slot, u32 strip) const {
        return lds + G::depth * View::extent + (slot * count + strip) * scale_chunks;
    }

    template <class Source>
    TILE_DEVICE void fetch_scales(const Source& source, int slot, int strip, u32 lane) {
        static_assert(chunks % Format::group_chunks == 0, "a step must be whole groups");
        const auto before = [](u32 chunk) -> u32 { return chunk / Format::group_chunks * sizeof(Scale); };
        const u32x4* all = source.strip_of(strip) + source.end_chunk * strip_rows;
        sweep_span<(scale_chunks + wave_size - 1) / wave_size>([&](int pass) {
            const u32 own = pass * wave_size + lane, along = before(source.first_chunk) + own;
            if (own < scale_chunks)
                copy_async<Hint>(scales_of(slot, strip) + own, all + along, along < before(source.end_chunk));
        });
    }
};

template <class G, Cache Hint>
struct WeightFeed<G, Hint, false> {
    using Format = typename G::Format;
    static constexpr int extent = 0, ratio = Format::ratio;

    StoredWeights<G> registers[G::depth][G::repeat_k / ratio][G::repeat_n];

    TILE_DEVICE explicit WeightFeed(u32x4*) {}

    // Refills the registers that warp tile (q, k) is the last to read.
    template <class Source>
    TILE_DEVICE void fetch(const G& gemm, const Source& source, int slot, int q, int k) {
        if (k % ratio < ratio - 1) return;
        StoredWeights<G>& weights = registers[slot][k / ratio][q];
        const u32 col = gemm.first_col(q), chunk = u32(gemm.first_chunk(k + 1 - ratio)) / ratio;
        weights.codes = G::Core::template load_b<Hint>(source, col, chunk);
        if constexpr (Format::group_chunks > 0)
            sweep_span<G::Core::pieces>([&](int i) {
                const Index at = G::Core::piece_of_b(i);
                weights.scales[i] =
                    load_scale<Format, Hint>(source.strip_of(col / strip_rows), source.end_chunk, at.row,
                                             source.along(chunk + at.col));
            });
    }

    template <class Source>
    TILE_DEVICE void fetch(const G& gemm, const Source& source, int slot) {
        sweep_span<G::repeat_k>(
            [&](int k) { sweep_span<G::repeat_n>([&](int q) { fetch(gemm, source, slot, q, k); }); });
    }

    TILE_DEVICE const StoredWeights<G>& stored(const typename G::Geometry&, int slot, int q, int k) const {
        return registers[slot][k / ratio][q];
    }

    TILE_DEVICE auto operand(const typename G::Geometry& gemm, int slot, int q, int k) const {
        return stored(gemm, slot, q, k).tile(k).codes;
    }
};

}  // namespace tile
