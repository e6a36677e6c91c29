// What differs between chips' matrix cores. Operands are K-major, and counted in chunks of 16 bytes. Every
// platform gives the same names:
//
//   WarpGemm<A, B, Sum, Size, K>    a warp tile: sums += a * transpose(b), all three Size rows high
//     size, chunks, chunk_elements  its height and width, its depth, and the elements of a chunk
//     Sums, position(e), run        a lane's results, where each lies, and how many lie side by side
//     load_a, load_b, multiply      an operand is read from any view with at(row0, chunk0, row, chunk)
//     pieces, piece_of_b(i)         the parts of a lane's B that each lie in one row and chunk, and where
//     widen<Format>                 makes one of the warp tiles that an operand of narrower weights holds
//     end_multiply, pin             hold the compiler to an order of instructions
//     is_async                      multiply takes a whole row of tiles, between begin_batch and
//                                   commit_batch; `wait` waits for the result
//   pair_in_chunk, chunk_in_lds     the order of K, within weights and within A, that `widen` needs
//   has_async_copy                  if so: copy_async, copy_word_async, commit_copies, wait_copies
//   operand_sync                    a barrier for LDS alone, which leaves global loads in flight
//   uniform_wave_id                 a hint to the compiler
//   accumulate<Run>                 adds neighbouring floats to global memory, atomically
//
// A and B are both fp16 or bf16 with fp32 sums, i8 with i32 sums, or fp8 with fp32 sums where the chip has
// it. On gfx950 they may be fp4x2 too, for multiply_scaled.
#pragma once

#include "tile/distribution.hpp"

namespace tile {

// Which sums a lane holds. `long_runs` gives it as many adjacent columns of a row as the chip allows, which
// suits storing 16-bit results. `across_lanes` gives adjacent columns to adjacent lanes, which suits atomics.
enum class SumLayout { long_runs, across_lanes };

}  // namespace tile

#if defined(TILE_AMD)
#include "tile/platform/matrix_amd.hpp"
#else
#include "tile/platform/matrix_nvidia.hpp"
#endif

namespace tile {

template <class T, int Size, int K>
using Mma = WarpGemm<T, T, float, Size, K, SumLayout::across_lanes>;

}  // namespace tile
