// The 16-bit floats and their pairs. Arithmetic is done in fp32, and rounded.
#pragma once

namespace cktune {
CKTUNE_INLINE float from_bf16(u16 bits) { return bit_cast<float>(u32(bits) << 16); }
}  // namespace cktune

#define CKTUNE_NARROW(Name, field, format)                                            \
    struct Name {                                                                     \
        unsigned short field;                                                         \
        Name() = default;                                                             \
        CKTUNE_INLINE Name(float value) : field(cktune::to_##format(value)) {}        \
        CKTUNE_INLINE operator float() const { return cktune::from_##format(field); } \
    };
CKTUNE_NARROW(__half, __x, fp16)
CKTUNE_NARROW(__hip_bfloat16, __x, bf16)
CKTUNE_NARROW(hip_bfloat16, data, bf16)
#undef CKTUNE_NARROW

struct alignas(4) __half2 { __half x, y; };
struct alignas(4) __hip_bfloat162 { __hip_bfloat16 x, y; };
using half = __half;
using half2 = __half2;

namespace cktune {

template <class T>
concept Narrow = is_one_of<T, __half, __hip_bfloat16, hip_bfloat16>;
template <class T>
concept Pair = is_one_of<T, __half2, __hip_bfloat162>;

// Adds to a value of 16 or 32 bits, and returns the one before.
template <class Bits, class T>
CKTUNE_INLINE T add_by_swapping(T* address, T value) {
    Bits* word = reinterpret_cast<Bits*>(address);
    for (Bits expected = *word;;) {
        const Bits found = atomicCAS(word, expected, bit_cast<Bits>(bit_cast<T>(expected) + value));
        if (found == expected) return bit_cast<T>(found);
        expected = found;
    }
}

}  // namespace cktune

// As templates these convert neither operand, so an expression that mixes in a float is a float.
#define CKTUNE_ARITHMETIC(sign, name)                        \
    template <cktune::Narrow T>                              \
    CKTUNE_INLINE T operator sign(T a, T b) {                \
        return float(a) sign float(b);                       \
    }                                                        \
    template <cktune::Pair P>                                \
    CKTUNE_INLINE P operator sign(P a, P b) {                \
        return {a.x sign b.x, a.y sign b.y};                 \
    }                                                        \
    template <class T, class B>                              \
        requires(cktune::Narrow<T> || cktune::Pair<T>)       \
    CKTUNE_INLINE T& operator sign## = (T & a, const B& b) { \
        return a = a sign T(b);                              \
    }                                                        \
    template <cktune::Narrow T>                              \
    CKTUNE_INLINE T __h##name(T a, T b) {                    \
        return a sign b;                                     \
    }                                                        \
    template <cktune::Pair P>                                \
    CKTUNE_INLINE P __h##name##2(P a, P b) {                 \
        return a sign b;                                     \
    }
CKTUNE_ARITHMETIC(+, add)
CKTUNE_ARITHMETIC(-, sub)
CKTUNE_ARITHMETIC(*, mul)
CKTUNE_ARITHMETIC(/, div)
#undef CKTUNE_ARITHMETIC

#define CKTUNE_COMPARISON(sign, name)        \
    template <cktune::Narrow T>              \
    CKTUNE_INLINE bool __h##name(T a, T b) { \
        return float(a) sign float(b);       \
    }
CKTUNE_COMPARISON(==, eq)
CKTUNE_COMPARISON(!=, ne)
CKTUNE_COMPARISON(<, lt)
CKTUNE_COMPARISON(<=, le)
CKTUNE_COMPARISON(>, gt)
CKTUNE_COMPARISON(>=, ge)
#undef CKTUNE_COMPARISON

#define CKTUNE_UNARY(name, name_for_pair, result) \
    template <cktune::Narrow T>                   \
    CKTUNE_INLINE T name(T narrow) {              \
        const float x = narrow;                   \
        return result;                            \
    }                                             \
    template <cktune::Pair P>                     \
    CKTUNE_INLINE P name_for_pair(P pair) {       \
        return {name(pair.x), name(pair.y)};      \
    }
CKTUNE_UNARY(operator-, operator-, -x)
CKTUNE_UNARY(__hneg, __hneg2, -x)
CKTUNE_UNARY(__habs, __habs2, fabsf(x))
CKTUNE_UNARY(hexp, h2exp, expf(x))
CKTUNE_UNARY(hlog, h2log, logf(x))
CKTUNE_UNARY(hsqrt, h2sqrt, sqrtf(x))
CKTUNE_UNARY(hrsqrt, h2rsqrt, rsqrtf(x))
CKTUNE_UNARY(hrcp, h2rcp, 1 / x)
#undef CKTUNE_UNARY

template <cktune::Narrow T>
CKTUNE_INLINE T __hfma(T a, T b, T c) {
    return fmaf(a, b, c);
}
template <cktune::Narrow T>
CKTUNE_INLINE T __hmax(T a, T b) {
    return fmaxf(a, b);
}
template <cktune::Narrow T>
CKTUNE_INLINE T __hmin(T a, T b) {
    return fminf(a, b);
}
template <cktune::Narrow T>
CKTUNE_INLINE bool __hisnan(T a) {
    return isnan(float(a));
}
template <cktune::Pair P>
CKTUNE_INLINE P __hfma2(P a, P b, P c) {
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
template <cktune::Pair P>
CKTUNE_INLINE P __hmax2(P a, P b) {
    return {__hmax(a.x, b.x), __hmax(a.y, b.y)};
}
template <cktune::Pair P>
CKTUNE_INLINE P __hmin2(P a, P b) {
    return {__hmin(a.x, b.x), __hmin(a.y, b.y)};
}
template <cktune::Pair P>
CKTUNE_INLINE P __h2div(P a, P b) {
    return a / b;
}

// `name` is how HIP spells the type inside a function's name.
#define CKTUNE_CONVERSIONS(T, P, name)                                                                      \
    CKTUNE_INLINE float __##name##2float(T x) { return x; }                                                 \
    CKTUNE_INLINE T __float2##name(float x) { return x; }                                                   \
    CKTUNE_INLINE T __float2##name##_rn(float x) { return x; }                                              \
    CKTUNE_INLINE T __int2##name##_rn(int x) { return float(x); }                                           \
    CKTUNE_INLINE int __##name##2int_rn(T x) { return __float2int_rn(x); }                                  \
    CKTUNE_INLINE unsigned short __##name##_as_ushort(T x) { return x.__x; }                                \
    CKTUNE_INLINE T __ushort_as_##name(unsigned short bits) { return cktune::bit_cast<T>(bits); }           \
    CKTUNE_INLINE float2 __##name##22float2(P pair) { return {pair.x, pair.y}; }                            \
    CKTUNE_INLINE P __float22##name##2_rn(float2 pair) { return {pair.x, pair.y}; }                         \
    CKTUNE_INLINE P __floats2##name##2_rn(float x, float y) { return {x, y}; }                              \
    CKTUNE_INLINE P __float2##name##2_rn(float x) { return {x, x}; }                                        \
    CKTUNE_INLINE P __##name##2##name##2(T x) { return {x, x}; }                                            \
    CKTUNE_INLINE P __halves2##name##2(T x, T y) { return {x, y}; }                                         \
    CKTUNE_INLINE P make_##name##2(T x, T y) { return {x, y}; }                                             \
    CKTUNE_INLINE T __low2##name(P pair) { return pair.x; }                                                 \
    CKTUNE_INLINE T __high2##name(P pair) { return pair.y; }                                                \
    CKTUNE_INLINE float __low2float(P pair) { return pair.x; }                                              \
    CKTUNE_INLINE float __high2float(P pair) { return pair.y; }                                             \
    CKTUNE_INLINE T atomicAdd(T* address, T x) { return cktune::add_by_swapping<cktune::u16>(address, x); } \
    CKTUNE_INLINE P atomicAdd(P* address, P x) { return cktune::add_by_swapping<cktune::u32>(address, x); }
CKTUNE_CONVERSIONS(__half, __half2, half)
CKTUNE_CONVERSIONS(__hip_bfloat16, __hip_bfloat162, bfloat16)
#undef CKTUNE_CONVERSIONS

template <class T, class Value>
CKTUNE_INLINE T unsafeAtomicAdd(T* address, Value value) {
    return atomicAdd(address, T(value));
}
