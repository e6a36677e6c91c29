// A block's matrix multiply-accumulate: sums[m][n] += A[m][k] * B[n][k]. It has three parts:
//
//   BlockGemm      the geometry and the sums, on a WarpGemm that gives the types
//   GemmPipeline   the main loop, from global memory to finished sums
//   GemmEpilogue   from the sums to rows in global memory
//
// The mma_*.hpp headers, and the kernels on them, use four terms:
//
//   chunk   16 bytes of one row: the unit in which operands are loaded and addressed
//   strip   16 rows of shuffled weights, stored as chunk 0 of each row, then chunk 1 of each row, and so on
//   run     sums in adjacent columns of one row that one lane holds
//   slot    a pipeline's buffer for the operands of one step, in LDS or in registers
#pragma once

#include "tile/mma_block_order.hpp"
#include "tile/mma_columns.hpp"
#include "tile/mma_epilogue.hpp"
#include "tile/mma_feeds.hpp"
#include "tile/mma_pipeline.hpp"
#include "tile/mma_pipeline_lds.hpp"
#include "tile/mma_pipeline_registers.hpp"
#include "tile/mma_tile.hpp"

namespace tile {

// The warp tiles along K that share a chunk of weights, or a row's scale.
template <class WarpTile, class Format>
inline constexpr int k_span_of =
    max(Format::ratio, Format::row_group / (WarpTile::chunks * WarpTile::chunk_elements));

// A GemmTile whose operands wait in Depth slots. mma_formats.hpp has the formats of the weights.
template <class WarpTile, class Block, class Waves, int Depth,
          class Weights = PlainWeights<typename WarpTile::Element>>
struct BlockGemm : GemmTile<WarpTile, Block, Waves, k_span_of<WarpTile, Weights>> {
    using Geometry = GemmTile<WarpTile, Block, Waves, k_span_of<WarpTile, Weights>>;
    using Format = Weights;
    static_assert(Depth >= 2);
    static constexpr int depth = Depth, overlapping_multiplies = WarpTile::is_async && Depth > 2 ? 1 : 0;

    // The weights that meet one step of A, whose rows have `row_chunks` chunks.
    template <class StripOf>
    static TILE_DEVICE auto weights_of_step(StripOf strip_of, int step, int row_chunks) {
        return strips(strip_of, step * (Geometry::chunks / Format::ratio), u32(row_chunks) / Format::ratio);
    }

    // A loop for kernels that feed the operands themselves.
    // For each step, calls fetch(step, slot) some steps early and then use(step, slot), which multiplies.
    // Where slots are registers, store_to_lds(step, slot) comes just before `use`, and steps past the last
    // are fetched too. With Overlap, an asynchronous multiplication may continue into the next step, which
    // leaves one slot fewer for fetching. There is no barrier at the end.
    template <bool Overlap, class Fetch, class StoreToLds, class Use>
    TILE_DEVICE void pipeline(int steps, Fetch fetch, StoreToLds store_to_lds, Use use) {
        if constexpr (has_async_copy) {
            pipeline_through_lds<Depth, Overlap ? overlapping_multiplies : 0>(*this, steps, fetch, use,
                                                                              [](int, int) {});
        } else {
            pipeline_through_registers<Depth>(steps, fetch, store_to_lds, use);
        }
    }

    // The names of release 0.1.0, which users' kernels may have.
    static constexpr int pieces = Geometry::chunks, join_extent = Geometry::split_k_extent;
    TILE_DEVICE bool join_waves(u32x4* scratch) { return this->reduce_split_k(scratch); }
};

}  // namespace tile
