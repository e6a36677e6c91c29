// The toolchain describes the target in macros: TILE_AMD (the gfx generation) or TILE_NVIDIA (the SM
// number), TILE_CDNA (the generation of the MFMA instructions, or 0), TILE_FP8_OCP and TILE_FP8_HARDWARE, and
// TILE_HOST when the CPU stands in for that target.
#pragma once

#include "tile/types.hpp"

#if defined(TILE_HOST)
#define TILE_DEVICE __attribute__((always_inline)) inline
#define TILE_UNROLL
#elif defined(TILE_AMD)
#define TILE_DEVICE __attribute__((device, always_inline)) inline
#define TILE_UNROLL _Pragma("unroll")
// AMD counts resident waves for each of a compute unit's four SIMDs where CUDA counts blocks.
#define TILE_GLOBAL(threads, blocks)                                                 \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads), \
                              amdgpu_waves_per_eu(((threads) * (blocks) - 1) / (4 * tile::wave_size) + 1)))
#else
#define TILE_DEVICE __device__ __forceinline__
#define TILE_UNROLL _Pragma("unroll")
#define TILE_GLOBAL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks)
#endif

namespace tile {

#if defined(TILE_AMD) && TILE_AMD == 9
inline constexpr int wave_size = 64;
#else
inline constexpr int wave_size = 32;
#endif
inline constexpr bool fp8_is_ocp = TILE_FP8_OCP;
inline constexpr float fp8_max = fp8_is_ocp ? 448.0f : 240.0f;

template <class To, class From>
TILE_DEVICE To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
#if defined(TILE_AMD) || defined(TILE_HOST)
    return __builtin_bit_cast(To, from);
#else
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
#endif
}

}  // namespace tile

#if defined(TILE_HOST)
#include "tile/platform/host/launch.hpp"
#else
#define TILE_EXPORT(name, kernel, Arguments, threads, blocks) \
    TILE_GLOBAL(threads, blocks) void name(const Arguments arguments) { kernel(arguments); }
#endif

#if defined(TILE_AMD)
#include "tile/platform/amd.hpp"
#else
#include "tile/platform/nvidia.hpp"
#endif
