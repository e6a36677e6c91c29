// HIP's qualifiers, indices and barriers on clang's AMD builtins.
#pragma once

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __launch_bounds__(threads, ...) \
    __attribute__((amdgpu_flat_work_group_size(1, threads) __VA_OPT__(, amdgpu_waves_per_eu(__VA_ARGS__))))
#define CKTUNE_LINE 0

namespace cktune {

CKTUNE_INLINE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
CKTUNE_INLINE float fast_log2(float x) { return __builtin_amdgcn_logf(x); }
CKTUNE_INLINE float fast_rcp(float x) { return __builtin_amdgcn_rcpf(x); }
CKTUNE_INLINE float fast_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }

}  // namespace cktune

#include "platform/clang.hpp"

// Properties make `threadIdx.x` a plain number.
#define CKTUNE_AXIS(axis, value)                          \
    __declspec(property(get = get_##axis)) unsigned axis; \
    static CKTUNE_INLINE unsigned get_##axis() { return value; }
#define CKTUNE_INDEX(name, along_x, along_y, along_z)              \
    struct __##name {                                              \
        CKTUNE_AXIS(x, along_x)                                    \
        CKTUNE_AXIS(y, along_y)                                    \
        CKTUNE_AXIS(z, along_z)                                    \
        CKTUNE_INLINE operator dim3() const { return {x, y, z}; }  \
        CKTUNE_INLINE operator uint3() const { return {x, y, z}; } \
    };                                                             \
    inline constexpr __##name name;
#define CKTUNE_BUILTIN_INDEX(name, builtin) CKTUNE_INDEX(name, builtin##_x(), builtin##_y(), builtin##_z())
// In code object version 5, the hidden arguments start with the grid's size in blocks.
#define CKTUNE_BLOCKS(axis) ((const unsigned*)__builtin_amdgcn_implicitarg_ptr())[axis]

CKTUNE_BUILTIN_INDEX(threadIdx, __builtin_amdgcn_workitem_id)
CKTUNE_BUILTIN_INDEX(blockIdx, __builtin_amdgcn_workgroup_id)
CKTUNE_BUILTIN_INDEX(blockDim, __builtin_amdgcn_workgroup_size)
CKTUNE_INDEX(gridDim, CKTUNE_BLOCKS(0), CKTUNE_BLOCKS(1), CKTUNE_BLOCKS(2))

CKTUNE_INLINE void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
CKTUNE_INLINE void __syncwarp(cktune::u64 = 0) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
CKTUNE_INLINE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
CKTUNE_INLINE void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }

CKTUNE_INLINE unsigned __lane_id() {
    const unsigned below_32 = __builtin_amdgcn_mbcnt_lo(~0u, 0);
    return warpSize == 32 ? below_32 : __builtin_amdgcn_mbcnt_hi(~0u, below_32);
}

namespace cktune {

template <Shuffle Kind>
CKTUNE_INLINE u32 shuffle_word(u64, u32 value, int by, int width, int) {
    return __builtin_amdgcn_ds_bpermute(4 * source_lane<Kind>(__lane_id(), by, width), value);
}

CKTUNE_INLINE u64 ballot(u64 mask, bool vote, int) {
#if TILE_AMD == 9
    return mask & __builtin_amdgcn_ballot_w64(vote);
#else
    return mask & __builtin_amdgcn_ballot_w32(vote);
#endif
}

}  // namespace cktune
