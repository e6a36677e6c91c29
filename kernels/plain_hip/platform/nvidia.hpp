// What HIP has and NVRTC lacks. NVRTC brings the indices, vectors, math functions and atomics itself.
#pragma once

#define CKTUNE_LINE 0
// HIP kernels use it as a constant, which CUDA's is not.
#define warpSize 32

CKTUNE_INLINE unsigned __lane_id() {
    unsigned lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

namespace cktune {

CKTUNE_INLINE float from_fp16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
CKTUNE_INLINE u16 to_fp16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
CKTUNE_INLINE u16 to_bf16(float value) {
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

template <Shuffle Kind>
CKTUNE_INLINE u32 shuffle_word(u64 mask, u32 value, int by, int width, int) {
    if constexpr (Kind == Shuffle::index) return __shfl_sync(u32(mask), value, by, width);
    else if constexpr (Kind == Shuffle::up) return __shfl_up_sync(u32(mask), value, by, width);
    else if constexpr (Kind == Shuffle::down) return __shfl_down_sync(u32(mask), value, by, width);
    else return __shfl_xor_sync(u32(mask), value, by, width);
}

CKTUNE_INLINE u64 ballot(u64 mask, bool vote, int) { return __ballot_sync(u32(mask), vote); }

}  // namespace cktune

// wave.hpp defines HIP's versions of these, which take any type and 64-bit masks.
#define __shfl cktune_shfl
#define __shfl_up cktune_shfl_up
#define __shfl_down cktune_shfl_down
#define __shfl_xor cktune_shfl_xor
#define __shfl_sync cktune_shfl_sync
#define __shfl_up_sync cktune_shfl_up_sync
#define __shfl_down_sync cktune_shfl_down_sync
#define __shfl_xor_sync cktune_shfl_xor_sync
#define __ballot cktune_ballot
#define __any cktune_any
#define __all cktune_all
#define __ballot_sync cktune_ballot_sync
#define __any_sync cktune_any_sync
#define __all_sync cktune_all_sync

// NVRTC's own overloads, which are preferred, cover only its own types.
template <class T>
CKTUNE_INLINE T __ldg(const T* address) {
    return *address;
}
