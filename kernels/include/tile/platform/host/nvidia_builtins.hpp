// The CUDA builtins that platform/nvidia.hpp uses, and the instructions of platform/nvidia_ptx.hpp.
#pragma once

namespace tile {

inline host::Dim3 &threadIdx = host::thread, &blockIdx = host::block;

inline void __syncthreads() { host::yield(host::Wait::barrier); }
inline void __syncwarp() { host::yield(host::Wait::exchange, "syncwarp"); }
inline void __nanosleep(u32) {}
inline u32 __shfl_sync(u32, u32 value, int lane) { return host::exchange(value, "shfl")[lane & 31]; }
inline u32 __shfl_xor_sync(u32, u32 value, int mask) {
    return host::exchange(value, "bfly")[host::lane() ^ mask];
}
inline u32 __ballot_sync(u32, bool vote) { return u32(host::ballot(vote)); }

inline u32 __reduce_max_sync(u32, u32 value) {
    const u32* wave = host::exchange(value, "redux");
    for (int i = 0; i < wave_size; ++i) value = wave[i] > value ? wave[i] : value;
    return value;
}

inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float fast_rcp(float x) { return 1.0f / x; }
inline float fast_rsqrt(float x) { return 1.0f / __builtin_sqrtf(x); }

template <class T>
inline u32 pair_max(T, u32 a, u32 b) {
    const auto greater = [](u16 left, u16 right) -> u32 {
        const auto value = [](u16 bits) {
            return same<T, fp16> ? unpack(fp16{bits}) : bit_cast<float>(u32(bits) << 16);
        };
        const float x = value(left), y = value(right);
        return x != x || y != y ? 0x7FFF : x == y ? left & right : x > y ? left : right;
    };
    return greater(a, b) | greater(a >> 16, b >> 16) << 16;
}

inline u32 pack(fp8, float a, float b) { return soft_fp8(a) | soft_fp8(b) << 8; }

template <Round Mode>
inline u32 pack(i8, float a, float b) {
    const auto narrow = [](float x) {
        return x != x
                   ? 0
                   : int(fmin(fmax(Mode == Round::nearest ? round_to_even(x) : x, -128.0f), 127.0f)) & 0xFF;
    };
    return narrow(a) | narrow(b) << 8;
}

}  // namespace tile
