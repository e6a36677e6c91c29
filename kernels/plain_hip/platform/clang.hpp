// What NVRTC has built in and clang lacks, spelt the same way for an AMD GPU and for the host.
#pragma once

#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))

using size_t = decltype(sizeof(0));

#if defined(TILE_AMD) && TILE_AMD == 9
inline constexpr int warpSize = 64;
#else
inline constexpr int warpSize = 32;
#endif
#if defined(TILE_AMD) && !defined(__AMDGCN_WAVEFRONT_SIZE)
#if TILE_AMD == 9
#define __AMDGCN_WAVEFRONT_SIZE 64
#else
#define __AMDGCN_WAVEFRONT_SIZE 32
#endif
#define __AMDGCN_WAVEFRONT_SIZE__ __AMDGCN_WAVEFRONT_SIZE
#endif

#define CKTUNE_VECTORS(name, T)                                                   \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
    struct name##3 { T x, y, z; };                                                \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
    constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }         \
    constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
CKTUNE_VECTORS(char, signed char)
CKTUNE_VECTORS(uchar, unsigned char)
CKTUNE_VECTORS(short, short)
CKTUNE_VECTORS(ushort, unsigned short)
CKTUNE_VECTORS(int, int)
CKTUNE_VECTORS(uint, unsigned)
CKTUNE_VECTORS(longlong, long long)
CKTUNE_VECTORS(ulonglong, unsigned long long)
CKTUNE_VECTORS(float, float)
CKTUNE_VECTORS(double, double)
#undef CKTUNE_VECTORS

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
};

static CKTUNE_INLINE void* memcpy(void* to, const void* from, size_t bytes) {
    return __builtin_memcpy(to, from, bytes);
}
static CKTUNE_INLINE void* memset(void* to, int value, size_t bytes) {
    return __builtin_memset(to, value, bytes);
}

namespace cktune {

template <class T> struct Identity { using type = T; };
template <class T> using Same = typename Identity<T>::type;

CKTUNE_INLINE float from_fp16(u16 bits) { return bit_cast<_Float16>(bits); }
CKTUNE_INLINE u16 to_fp16(float value) { return bit_cast<u16>(_Float16(value)); }
CKTUNE_INLINE u16 to_bf16(float value) { return bit_cast<u16>(__bf16(value)); }

// The lane that a shuffle reads. One whose partner is outside its group of `width` reads itself.
template <Shuffle Kind>
CKTUNE_INLINE int source_lane(int own, int by, int width) {
    const int first = own & -width;
    if constexpr (Kind == Shuffle::index) return first | (by & (width - 1));
    else if constexpr (Kind == Shuffle::up) return own - by >= first ? own - by : own;
    else if constexpr (Kind == Shuffle::down) return own + by < first + width ? own + by : own;
    else return (own ^ by) < first + width ? own ^ by : own;
}

}  // namespace cktune

#define CKTUNE_ATOMIC(name, builtin)                                                               \
    template <class T>                                                                             \
    CKTUNE_INLINE T name(T* address, cktune::Same<T> value) {                                      \
        return __scoped_atomic_##builtin(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE); \
    }
CKTUNE_ATOMIC(atomicAdd, fetch_add)
CKTUNE_ATOMIC(atomicSub, fetch_sub)
CKTUNE_ATOMIC(atomicMin, fetch_min)
CKTUNE_ATOMIC(atomicMax, fetch_max)
CKTUNE_ATOMIC(atomicAnd, fetch_and)
CKTUNE_ATOMIC(atomicOr, fetch_or)
CKTUNE_ATOMIC(atomicXor, fetch_xor)
CKTUNE_ATOMIC(atomicExch, exchange_n)
#undef CKTUNE_ATOMIC

template <class T>
CKTUNE_INLINE T atomicCAS(T* address, cktune::Same<T> expected, cktune::Same<T> value) {
    __scoped_atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __MEMORY_SCOPE_DEVICE);
    return expected;
}

template <class T>
CKTUNE_INLINE T __ldg(const T* address) {
    return *address;
}

CKTUNE_INLINE int __popc(unsigned bits) { return __builtin_popcount(bits); }
CKTUNE_INLINE int __popcll(cktune::u64 bits) { return __builtin_popcountll(bits); }
CKTUNE_INLINE int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
CKTUNE_INLINE int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
CKTUNE_INLINE int __ffs(int bits) { return bits ? __builtin_ctz(bits) + 1 : 0; }
CKTUNE_INLINE int __ffsll(long long bits) { return bits ? __builtin_ctzll(bits) + 1 : 0; }
CKTUNE_INLINE unsigned __brev(unsigned bits) { return __builtin_bitreverse32(bits); }
CKTUNE_INLINE unsigned __umulhi(unsigned a, unsigned b) { return cktune::u64(a) * b >> 32; }
CKTUNE_INLINE int __float_as_int(float x) { return cktune::bit_cast<int>(x); }
CKTUNE_INLINE unsigned __float_as_uint(float x) { return cktune::bit_cast<unsigned>(x); }
CKTUNE_INLINE float __int_as_float(int bits) { return cktune::bit_cast<float>(bits); }
CKTUNE_INLINE float __uint_as_float(unsigned bits) { return cktune::bit_cast<float>(bits); }

#include "platform/math.hpp"
