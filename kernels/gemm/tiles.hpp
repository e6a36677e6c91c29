// The product itself. The grid is the blocks of tile/mma_block_order.hpp by the parts of K.
//
//            part 0   part 1                          block_n
//          +--------+--------+                       +--------+
//  block_m |   x    |   x    |   times w^T   ->      |  out   |   or, for each part, its sums
//          +--------+--------+                       +--------+
#pragma once

#include "tile/mma.hpp"

namespace tile::dense {

struct TileArguments : BlockOrder {
    const void* x;
    const u32x4* w;  // shuffled
    const float *x_scale, *w_scale, *bias;
    void* result;  // out, or with C::is_split the sums as [parts, m, n]
    i64 m, n, k, parts;
    i64 padded_chunks;  // of a row of w
};

template <class C>
struct Tiles {
    using Format = typename C::Weights;
    using Operand = typename Format::Operand;
    using Sum = select<same<Operand, i8>, i32, float>;
    using G = BlockGemm<
        WarpGemm<Operand, Operand, Sum, C::warp_m, C::warp_k>, Extents<C::block_m, C::block_n, C::block_k>,
        Extents<C::warp_per_block_m, C::warp_per_block_n, C::warp_per_block_k>, C::pipeline_depth, Format>;
    using Pipeline = GemmPipeline<G, C::stream_weights ? Cache::stream : Cache::keep>;
    using Result = select<C::is_split, float, typename C::T>;
    using Epilogue = GemmEpilogue<G, Result>;
    static_assert(G::threads == C::threads);
    static_assert(max(Pipeline::extent, Epilogue::extent) * sizeof(u32x4) == C::lds_bytes,
                  "the plan and the kernel disagree about LDS");

    const TileArguments& a;
    int first_row, first_col, part;
    G gemm;

    TILE_DEVICE void run() {
        u32x4* lds = dynamic_shared<u32x4>();
        if (!multiply(lds)) return;
        float values[G::repeat_m][G::repeat_n][G::lane_sums];
        gemm.for_each_tile([&](int r, int q) {
            sweep_span<G::lane_sums>([&](int e) {
                // The parts' whole numbers pass through as bits, so that their total is exact.
                const Sum sum = gemm.sums[r][q][e];
                values[r][q][e] = C::is_split ? bit_cast<float>(sum) : float(sum);
            });
        });
        if constexpr (!C::is_split) finish(values);
        Epilogue::store(
            gemm, lds, static_cast<Result*>(a.result) + part * a.m * a.n, int(a.n), first_col,
            [&](int r, int row) { return row_or_none(gemm.first_row(r) + row); },
            [&](int r, int q, int e) { return values[r][q][e]; });
    }

private:
    TILE_DEVICE int row_or_none(int i) const { return first_row + i < a.m ? first_row + i : -1; }

    TILE_DEVICE TileColumns columns_of(int q) const { return {0, int(a.n), first_col + gemm.first_col(q)}; }

    // To the pipeline, x and its scales have a row for each part of each of their own rows.
    TILE_DEVICE bool multiply(u32x4* lds) {
        const int parts = C::is_split ? int(a.parts) : 1, width = u32(a.k) / parts;
        const int row_chunks = u32(width) / G::Core::chunk_elements;
        const int padded_rows = (int(a.n) + strip_rows - 1) / strip_rows * strip_rows;
        const ShuffledMatrix w{a.w + part * (row_chunks / Format::ratio) * strip_rows, padded_rows,
                               int(a.padded_chunks)};
        return Pipeline::run(
            gemm, lds, a.x, row_chunks,
            [&](int i) { return first_row + i < a.m ? (first_row + i) * parts + part : -1; },
            [&](int strip) { return w.strip(first_col + strip * strip_rows); }, scales_from(part * width));
    }

    TILE_DEVICE ScaleSource scales_from(int first_k) const {
        constexpr int side = Format::row_group;
        if constexpr (side == 0) {
            return {};
        } else {
            const auto of_tile = [&](int q) {
                return block_scales<Format, side>(a.w_scale, columns_of(q).row(0, 1), a.k) + first_k / side;
            };
            if (side % (G::repeat_n * G::Core::size) == 0) return {a.x_scale, {of_tile(0), of_tile(0)}};
            const u32 in_first = (side - u32(columns_of(0).first) % side) / G::Core::size;
            return {a.x_scale, {of_tile(0), of_tile(G::repeat_n - 1)}, ~0u << in_first};
        }
    }

    template <class Values>
    TILE_DEVICE void finish(Values& values) const {
        const auto columns = [&](int q) { return columns_of(q); };
        if constexpr (has_channel_scales<Format>) {
            gemm.for_each_run([&](int r, int e, int row, int) {
                const float scale = a.x_scale[min(first_row + row, int(a.m) - 1)];
                sweep_span<G::repeat_n>(
                    [&](int q) { sweep_span<G::Core::run>([&](int i) { values[r][q][e + i] *= scale; }); });
            });
            apply_channel_scales<G>(values, a.w_scale, columns);
        }
        if constexpr (C::bias) add_bias<G>(values, a.bias, columns);
    }
};

}  // namespace tile::dense

template <class C>
TILE_DEVICE void gemm_tiles(const tile::dense::TileArguments& a) {
    using namespace tile;
    u32 tile, slice;
    if (!a.find((u32(a.m) + C::block_m - 1) / C::block_m, tile, slice)) return;
    const int part = C::is_split ? int(block_id<1>()) : 0;
    dense::Tiles<C>{a, int(tile * C::block_m), int(slice * C::block_n), part}.run();
}
