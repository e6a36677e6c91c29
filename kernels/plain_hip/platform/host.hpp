// HIP's qualifiers, indices and barriers on the cpu device.
#pragma once

#define __host__
#define __device__
#define __constant__
// One section holds all static LDS, so that it can be poisoned for each block.
#define __shared__ __attribute__((section("cktune_lds"), used, aligned(16))) static
#define CKTUNE_EXTERN_SHARED
#define CKTUNE_DYNAMIC_LDS asm("cktune_dynamic_lds")
#define CKTUNE_LINE __builtin_LINE()

namespace cktune {

inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float fast_log2(float x) { return __builtin_log2f(x); }
inline float fast_rcp(float x) { return 1 / x; }
inline float fast_rsqrt(float x) { return 1 / __builtin_sqrtf(x); }

}  // namespace cktune

#include "platform/clang.hpp"
#include "platform/host_scheduler.hpp"

inline const uint3 &threadIdx = cktune::host::thread_index, &blockIdx = cktune::host::block_index;
inline const dim3 &blockDim = cktune::host::block_size, &gridDim = cktune::host::grid_size;

inline void __syncthreads(int line = CKTUNE_LINE) { cktune::host::wait(tile::host::Wait::barrier, line); }
inline void __syncwarp(cktune::u64 = 0, int line = CKTUNE_LINE) { cktune::host::exchange(0, line); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline unsigned __lane_id() { return tile::host::lane(); }

namespace cktune {

template <Shuffle Kind>
inline u32 shuffle_word(u64, u32 value, int by, int width, int line) {
    return host::exchange(value, line)[source_lane<Kind>(__lane_id(), by, width) & (warpSize - 1)];
}

inline u64 ballot(u64 mask, bool vote, int line) {
    const u32* votes = host::exchange(vote, line);
    u64 bits = 0;
    for (int lane = 0; lane < warpSize; ++lane) bits |= u64(votes[lane] == 1) << lane;
    return mask & bits;
}

}  // namespace cktune

// The compiler calls this before an access through a pointer that is misaligned for its type.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { tile::host::fail("a misaligned access"); }

#define CKTUNE_EXPORT(name, run, Packed, x, y, z, ...)                                                      \
    extern "C" [[gnu::visibility("default")]] const char* name(const ::cktune::host::Launch* cktune_call) { \
        return ::cktune::host::launch<Packed, run>(*cktune_call, dim3(x, y, z));                            \
    }
