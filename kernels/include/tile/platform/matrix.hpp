// What differs between chips' matrix cores. Operands are 16-bit, K-major, and counted in chunks of 16 bytes.
// Every platform gives the same names:
//
//   Mma<T, Size, K>                 a warp tile: sums += a * transpose(b), all three Size rows high
//     size, chunks                  its height and width, and its depth
//     Sums, position(e), run        a lane's results, where each lies, and how many lie side by side
//     load_a, load_b, multiply      an operand is read from any view with at(row0, chunk0, row, chunk)
//     is_async                      multiply takes a whole row of tiles, between begin_batch and
//                                   commit_batch; `wait` waits for the result
//   has_async_copy                  if so: copy_async, commit_copies, wait_copies
//   operand_sync                    a barrier for LDS alone, which leaves global loads in flight
//   uniform_wave_id, pin_loads      hints to the compiler
//   accumulate<Run>                 adds neighbouring floats to global memory, atomically
#pragma once

#include "tile/distribution.hpp"

#if defined(TILE_AMD)
#include "tile/platform/matrix_amd.hpp"
#else
#include "tile/platform/matrix_nvidia.hpp"
#endif
