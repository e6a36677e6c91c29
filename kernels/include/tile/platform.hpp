// What differs between chips. Every platform gives the same names:
//
//   wave_size, fp8_is_ocp                 facts of the target
//   thread_id, block_id<Axis>             blocks are one-dimensional, grids have up to three axes
//   block_sync, wave_sync                 barriers, which also order LDS accesses
//   shared<T>, dynamic_shared<T>          LDS
//   shuffle_xor<Mask>, shuffle, ballot,   across lanes; every lane of the wave must take part
//   wave_max, uniform
//   load_unit, store_unit                 1 to 16 aligned bytes, with a cache hint
//   atomic_add, atomic_max, pause
//   pin_loads                             keeps the compiler from moving loads past it
//   fma, fmax, fmin, fabs, fast_exp2, fast_rcp, fast_rsqrt, popcount, leading_zeros
//   unpack(fp16), pack(To, a, b)          conversions; `pack` puts `a` in the low bits
//   pack_in_range(To, a, b, c, d)         four 8-bit values, which need not be saturated
//   pair_fma(T, a, b, c)                  of two 16-bit floats at once; on AMD, fp16 only
//   and_or(value, mask, bits)             in one instruction, even if both are constants
//   opaque                                returns its argument, of which the compiler then knows nothing
//   PackedFloats                          as many floats as one multiplication takes
//   has_load_counter                      loads are awaited by counting them, so code can wait for one while
//                                         later ones are in flight, unless a branch upsets the count
//   has_pair_max                          if so pair_max(T, a, b): of two 16-bit floats at once, keeping NaN
#pragma once

#include "tile/platform/select.hpp"

namespace tile {

TILE_DEVICE int lane_id() { return thread_id() % wave_size; }
TILE_DEVICE int wave_id() { return int(uniform(u32(thread_id() / wave_size))); }

}  // namespace tile
