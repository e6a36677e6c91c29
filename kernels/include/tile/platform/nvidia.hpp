// NVIDIA GPUs, from sm_80 on.
#pragma once

#if defined(TILE_HOST)
#include "tile/platform/clang.hpp"
#include "tile/platform/soft_fp8.hpp"
#include "tile/platform/host/nvidia_builtins.hpp"
#else
#include "tile/platform/nvidia_ptx.hpp"
#endif

namespace tile {

inline constexpr u32 all_lanes = 0xFFFFFFFF;

TILE_DEVICE int thread_id() { return threadIdx.x; }

template <int Axis = 0>
TILE_DEVICE i64 block_id() {
    return Axis == 0 ? blockIdx.x : Axis == 1 ? blockIdx.y : blockIdx.z;
}

TILE_DEVICE void block_sync() { __syncthreads(); }
TILE_DEVICE void wave_sync() { __syncwarp(); }
TILE_DEVICE void pin_loads() {}
TILE_DEVICE void pause() { __nanosleep(1000); }

TILE_DEVICE u32 shuffle(u32 value, int lane) { return __shfl_sync(all_lanes, value, lane); }

template <int Mask>
TILE_DEVICE u32 shuffle_xor(u32 value) {
    return __shfl_xor_sync(all_lanes, value, Mask);
}

// Does nothing: the lanes already agree, and NVIDIA has no scalar register to move the value to.
TILE_DEVICE u32 uniform(u32 value) { return value; }

TILE_DEVICE u64 ballot(bool vote) { return __ballot_sync(all_lanes, vote); }

inline constexpr bool has_load_counter = false, has_pair_max = true, has_wave_max = true;
TILE_DEVICE u32 wave_max(u32 value) { return __reduce_max_sync(all_lanes, value); }

// Saturating costs nothing here.
template <Round Mode, class To>
TILE_DEVICE u32 pack_in_range(To, float a, float b, float c, float d) {
    if constexpr (same<To, i8>) return pack<Mode>(To{}, a, b) | pack<Mode>(To{}, c, d) << 16;
    else return pack(To{}, a, b) | pack(To{}, c, d) << 16;
}

}  // namespace tile
