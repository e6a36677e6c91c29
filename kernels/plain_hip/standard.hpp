// The little of the C and C++ libraries that kernels use. NVRTC has none of it, and the cpu device links
// none.
#pragma once

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using intptr_t = long;
using uintptr_t = unsigned long;
using ptrdiff_t = long;
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;

#define INT8_MAX 127
#define INT8_MIN (-128)
#define UINT8_MAX 255
#define INT16_MAX 32767
#define INT16_MIN (-32768)
#define UINT16_MAX 65535
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 4294967295u
#define INT64_MAX 9223372036854775807l
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615ul
#define INT_MAX INT32_MAX
#define INT_MIN INT32_MIN
#define UINT_MAX UINT32_MAX
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#define INFINITY __builtin_bit_cast(float, 0x7F800000)
#define HUGE_VALF INFINITY
#define NAN __builtin_bit_cast(float, 0x7FC00000)
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LN2 0.6931471805599453
#define M_PI 3.141592653589793
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476

#if !defined(NULL)
#define NULL nullptr
#endif
// As with NDEBUG, which builds against ROCm's headers have too.
#undef assert
#define assert(...) void()

// As in <cmath>, an integer counts as a double, as does a float beside one.
template <class T>
    requires cktune::is_whole<T>
CKTUNE_INLINE double sqrt(T x) {
    return sqrt(double(x));
}
template <class A, class B>
    requires(!cktune::is_same<A, B>)
CKTUNE_INLINE double fmax(A a, B b) {
    return fmax(double(a), double(b));
}
template <class A, class B>
    requires(!cktune::is_same<A, B>)
CKTUNE_INLINE double fmin(A a, B b) {
    return fmin(double(a), double(b));
}

namespace std {

using ::abs, ::fabs, ::fmax, ::fmin, ::fma, ::floor, ::ceil, ::trunc, ::round, ::rint, ::nearbyint,
    ::copysign;
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::intptr_t, ::uintptr_t, ::ptrdiff_t, ::size_t;
using ::isnan, ::isinf, ::isfinite, ::signbit, ::memcpy, ::memset;
using ::sqrt, ::exp, ::exp2, ::expm1, ::log, ::log2, ::log10, ::log1p, ::pow, ::sin, ::cos, ::tan, ::tanh,
    ::erf;

template <class T>
CKTUNE_INLINE constexpr const T& min(const T& a, const T& b) {
    return b < a ? b : a;
}
template <class T>
CKTUNE_INLINE constexpr const T& max(const T& a, const T& b) {
    return a < b ? b : a;
}
template <class T>
CKTUNE_INLINE constexpr const T& clamp(const T& x, const T& low, const T& high) {
    return x < low ? low : high < x ? high : x;
}

template <class A, class B> inline constexpr bool is_same_v = cktune::is_one_of<A, B>;
template <class T> inline constexpr bool is_integral_v = cktune::is_whole<T>;
template <class T> inline constexpr bool is_floating_point_v = cktune::is_one_of<T, float, double>;
template <class A, class B> struct is_same { static constexpr bool value = is_same_v<A, B>; };
template <bool If, class Then, class Else> struct conditional { using type = Then; };
template <class Then, class Else> struct conditional<false, Then, Else> { using type = Else; };
template <bool If, class Then, class Else> using conditional_t = typename conditional<If, Then, Else>::type;
template <bool If, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool If, class T = void> using enable_if_t = typename enable_if<If, T>::type;

template <class T>
struct numeric_limits {
    static_assert(is_integral_v<T>, "std::numeric_limits is here for integers, float and double");
    static constexpr bool is_signed = T(-1) < T(0);
    static CKTUNE_INLINE constexpr T max() { return T(~0ull >> (64 - 8 * sizeof(T) + is_signed)); }
    static CKTUNE_INLINE constexpr T min() { return is_signed ? -max() - 1 : 0; }
    static CKTUNE_INLINE constexpr T lowest() { return min(); }
};

#define CKTUNE_LIMITS(T, prefix)                                                \
    template <>                                                                 \
    struct numeric_limits<T> {                                                  \
        static CKTUNE_INLINE constexpr T max() { return prefix##_MAX; }         \
        static CKTUNE_INLINE constexpr T min() { return prefix##_MIN; }         \
        static CKTUNE_INLINE constexpr T lowest() { return -max(); }            \
        static CKTUNE_INLINE constexpr T epsilon() { return prefix##_EPSILON; } \
        static CKTUNE_INLINE constexpr T infinity() { return INFINITY; }        \
        static CKTUNE_INLINE constexpr T quiet_NaN() { return NAN; }            \
    };
CKTUNE_LIMITS(float, FLT)
CKTUNE_LIMITS(double, DBL)
#undef CKTUNE_LIMITS

}  // namespace std
