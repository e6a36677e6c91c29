// The HIP language on clang's builtins: qualifiers, indices, barriers, shuffles and atomics.
#pragma once

#include "hip/hip_version.h"

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) \
    __attribute__((amdgpu_flat_work_group_size(1, threads) __VA_OPT__(, amdgpu_waves_per_eu(__VA_ARGS__))))

// HIP's headers bring these in, and CK relies on that.
#include <cassert>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <type_traits>

#include "hip/device_math.h"
#include "hip/hip_runtime_api.h"

using ushort = unsigned short;
using uint = unsigned;

#define HIP_VECTORS(T)                                      \
    struct alignas(2 * sizeof(T)) T##2 { T x, y; };         \
    struct alignas(4 * sizeof(T)) T##4 { T x, y, z, w; };   \
    constexpr T##2 make_##T##2(T x, T y) { return {x, y}; } \
    constexpr T##4 make_##T##4(T x, T y, T z, T w) { return {x, y, z, w}; }
HIP_VECTORS(int)
HIP_VECTORS(uint)
HIP_VECTORS(float)
#undef HIP_VECTORS

#if defined(__GFX9__)
inline constexpr int warpSize = 64;
#else
inline constexpr int warpSize = 32;
#endif

// These are objects rather than macros, because CK has parameters of the same names. Properties make
// `threadIdx.x` a plain number.
#define HIP_AXIS(axis, value)                             \
    __declspec(property(get = get_##axis)) unsigned axis; \
    static __device__ __forceinline__ unsigned get_##axis() { return value; }
#define HIP_INDEX(name, along_x, along_y, along_z) \
    struct __##name {                              \
        HIP_AXIS(x, along_x)                       \
        HIP_AXIS(y, along_y)                       \
        HIP_AXIS(z, along_z)                       \
    };                                             \
    inline constexpr __##name name;
#define HIP_BUILTIN_INDEX(name, builtin) HIP_INDEX(name, builtin##_x(), builtin##_y(), builtin##_z())
// In code object version 5, the hidden arguments start with the grid's size in blocks.
#define HIP_BLOCKS(axis) ((const unsigned*)__builtin_amdgcn_implicitarg_ptr())[axis]

HIP_BUILTIN_INDEX(threadIdx, __builtin_amdgcn_workitem_id)
HIP_BUILTIN_INDEX(blockIdx, __builtin_amdgcn_workgroup_id)
HIP_BUILTIN_INDEX(blockDim, __builtin_amdgcn_workgroup_size)
HIP_INDEX(gridDim, HIP_BLOCKS(0), HIP_BLOCKS(1), HIP_BLOCKS(2))

#undef HIP_BLOCKS
#undef HIP_BUILTIN_INDEX
#undef HIP_INDEX
#undef HIP_AXIS

__device__ __forceinline__ void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
__device__ __forceinline__ void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }

__device__ __forceinline__ unsigned __lane_id() {
    const unsigned below_32 = __builtin_amdgcn_mbcnt_lo(~0u, 0);
    return warpSize == 32 ? below_32 : __builtin_amdgcn_mbcnt_hi(~0u, below_32);
}

template <class T>
__device__ __forceinline__ T __shfl(T value, int lane, int width = warpSize) {
    const int source = (__lane_id() & -width) | (lane & (width - 1));
    return __builtin_bit_cast(T, __builtin_amdgcn_ds_bpermute(4 * source, __builtin_bit_cast(int, value)));
}

// In these three, a lane whose partner is outside its group of `width` keeps its own value.
template <class T>
__device__ __forceinline__ T __shfl_xor(T value, int mask, int width = warpSize) {
    const int own = __lane_id(), partner = own ^ mask;
    return __shfl(value, partner < (own & -width) + width ? partner : own);
}
template <class T>
__device__ __forceinline__ T __shfl_down(T value, unsigned by, int width = warpSize) {
    const int own = __lane_id() & (width - 1);
    return __shfl(value, own + int(by) < width ? own + int(by) : own, width);
}
template <class T>
__device__ __forceinline__ T __shfl_up(T value, unsigned by, int width = warpSize) {
    const int own = __lane_id() & (width - 1);
    return __shfl(value, own >= int(by) ? own - int(by) : own, width);
}

template <class T>
__device__ __forceinline__ T atomicAdd(T* address, std::type_identity_t<T> value) {
    return __scoped_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}
template <class T>
__device__ __forceinline__ T atomicMax(T* address, std::type_identity_t<T> value) {
    return __scoped_atomic_fetch_max(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}
template <class T>
__device__ __forceinline__ T atomicCAS(T* address, std::type_identity_t<T> expected,
                                       std::type_identity_t<T> value) {
    __scoped_atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __MEMORY_SCOPE_DEVICE);
    return expected;
}

static __device__ __forceinline__ void* memcpy(void* to, const void* from, std::size_t bytes) {
    return __builtin_memcpy(to, from, bytes);
}
static __device__ __forceinline__ void* memset(void* to, int value, std::size_t bytes) {
    return __builtin_memset(to, value, bytes);
}

__device__ __forceinline__ int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
__device__ __forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t(a) * b >> 32; }

// Each of the four low hexadecimal digits of `picks` names one of the eight bytes.
__device__ __forceinline__ unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    const unsigned bytewise =
        (picks & 7) | (picks & 0x70) << 4 | (picks & 0x700) << 8 | (picks & 0x7000) << 12;
    return __builtin_amdgcn_perm(high, low, bytewise);
}
