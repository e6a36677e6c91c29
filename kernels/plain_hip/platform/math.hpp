// Math functions without a device library. The host runs the same formulas, so that tests cover them.
#pragma once

// These are exact or correctly rounded instructions, in both precisions.
#define CKTUNE_UNARY(name)                                                  \
    CKTUNE_INLINE float name##f(float x) { return __builtin_##name##f(x); } \
    CKTUNE_INLINE float name(float x) { return __builtin_##name##f(x); }    \
    CKTUNE_INLINE double name(double x) { return __builtin_##name(x); }
#define CKTUNE_BINARY(name)                                                             \
    CKTUNE_INLINE float name##f(float a, float b) { return __builtin_##name##f(a, b); } \
    CKTUNE_INLINE float name(float a, float b) { return __builtin_##name##f(a, b); }    \
    CKTUNE_INLINE double name(double a, double b) { return __builtin_##name(a, b); }
CKTUNE_UNARY(sqrt)
CKTUNE_UNARY(fabs)
CKTUNE_UNARY(floor)
CKTUNE_UNARY(ceil)
CKTUNE_UNARY(trunc)
CKTUNE_UNARY(round)
CKTUNE_UNARY(rint)
CKTUNE_UNARY(nearbyint)
CKTUNE_BINARY(fmax)
CKTUNE_BINARY(fmin)
CKTUNE_BINARY(copysign)
#undef CKTUNE_BINARY
#undef CKTUNE_UNARY

CKTUNE_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
CKTUNE_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
CKTUNE_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
CKTUNE_INLINE float ldexpf(float x, int power) { return __builtin_ldexpf(x, power); }
CKTUNE_INLINE bool isnan(double x) { return __builtin_isnan(x); }
CKTUNE_INLINE bool isinf(double x) { return __builtin_isinf(x); }
CKTUNE_INLINE bool isfinite(double x) { return __builtin_isfinite(x); }
CKTUNE_INLINE bool signbit(double x) { return __builtin_signbit(x); }
CKTUNE_INLINE int abs(int x) { return x < 0 ? -x : x; }
CKTUNE_INLINE long abs(long x) { return x < 0 ? -x : x; }
CKTUNE_INLINE long long abs(long long x) { return x < 0 ? -x : x; }
CKTUNE_INLINE float abs(float x) { return fabs(x); }
CKTUNE_INLINE double abs(double x) { return fabs(x); }

// The dots make these yield to a template of the kernel's own.
template <class A, class B, class... Never>
CKTUNE_INLINE constexpr auto min(A a, B b, Never...) {
    using Common = decltype(a + b);
    if constexpr (cktune::is_one_of<Common, float, double>) return fmin(Common(a), Common(b));
    else return Common(b) < Common(a) ? Common(b) : Common(a);
}
template <class A, class B, class... Never>
CKTUNE_INLINE constexpr auto max(A a, B b, Never...) {
    using Common = decltype(a + b);
    if constexpr (cktune::is_one_of<Common, float, double>) return fmax(Common(a), Common(b));
    else return Common(a) < Common(b) ? Common(b) : Common(a);
}

CKTUNE_INLINE float expf(float x) { return __builtin_expf(x); }
CKTUNE_INLINE float exp2f(float x) { return __builtin_exp2f(x); }
CKTUNE_INLINE float logf(float x) { return __builtin_logf(x); }
CKTUNE_INLINE float log2f(float x) { return __builtin_log2f(x); }
CKTUNE_INLINE float log10f(float x) { return __builtin_log10f(x); }

CKTUNE_INLINE float rsqrtf(float x) {
    // The instruction flushes a subnormal.
    return x < 0x1p-126f ? 0x1p12f * cktune::fast_rsqrt(0x1p24f * x) : cktune::fast_rsqrt(x);
}
CKTUNE_INLINE float rsqrt(float x) { return rsqrtf(x); }
CKTUNE_INLINE double rsqrt(double x) { return 1 / sqrt(x); }

// In these two, the quotient cancels the error of rounding `near_one`.
CKTUNE_INLINE float log1pf(float x) {
    const float near_one = 1 + x;
    return near_one == 1 || x > 0x1p127f ? x : logf(near_one) * (x / (near_one - 1));
}
CKTUNE_INLINE float expm1f(float x) {
    const float near_one = expf(x);
    return near_one == 1 ? x : fabsf(x) > 1 ? near_one - 1 : (near_one - 1) * (x / logf(near_one));
}

namespace cktune {

// Evaluates a polynomial whose coefficients are given from the constant term up.
template <class T, class... Higher>
CKTUNE_INLINE T polynomial(T x, double constant, Higher... higher) {
    if constexpr (sizeof...(higher) == 0) return T(constant);
    else return fma(polynomial(x, higher...), x, T(constant));
}

// Returns sin(x + quarters * pi / 2). The reduction is in double, and holds up to about 1e8.
CKTUNE_INLINE float shifted_sine(float x, int quarters) {
    const double turns = rint(x * 0.6366197723675814);
    const float r = fma(turns, -1.5707963267948966, double(x)), r2 = r * r;
    const int quadrant = int(turns - 4 * floor(turns / 4)) + quarters;
    const float value = quadrant & 1
                            ? polynomial(r2, 1, -1 / 2., 1 / 24., -1 / 720., 1 / 40320., -1 / 3628800.)
                            : r * polynomial(r2, 1, -1 / 6., 1 / 120., -1 / 5040., 1 / 362880.);
    return quadrant & 2 ? -value : value;
}

}  // namespace cktune

CKTUNE_INLINE float sinf(float x) { return cktune::shifted_sine(x, 0); }
CKTUNE_INLINE float cosf(float x) { return cktune::shifted_sine(x, 1); }
CKTUNE_INLINE float tanf(float x) { return sinf(x) / cosf(x); }
CKTUNE_INLINE void sincosf(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }

CKTUNE_INLINE float tanhf(float x) {
    if (fabsf(x) < 0.3f)
        return x * cktune::polynomial(x * x, 1, -1 / 3., 2 / 15., -17 / 315., 62 / 2835., -1382 / 155925.);
    return copysignf(1 - 2 * cktune::fast_rcp(expf(2 * fabsf(x)) + 1), x);
}

// Taylor's series near zero, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
CKTUNE_INLINE float erff(float x) {
    if (fabsf(x) < 0.75f)
        return 1.12837917f * x *
               cktune::polynomial(x * x, 1, -1 / 3., 1 / 10., -1 / 42., 1 / 216., -1 / 1320., 1 / 9360.,
                                  -1 / 75600.);
    const float t = cktune::fast_rcp(1 + 0.3275911f * fabsf(x));
    const float tail =
        t * cktune::polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429);
    return copysignf(1 - tail * expf(-x * x), x);
}

CKTUNE_INLINE float powf(float x, float y) {
    if (__builtin_constant_p(y) && (y == 2 || y == 3)) return y == 2 ? x * x : x * x * x;
    if (y == 0 || x == 1) return 1;
    float size = exp2f(y * log2f(fabsf(x)));
    if (size > 0 && isfinite(size) && isfinite(x)) {
        // A float cannot hold y * log2(x) closely enough, so its whole part is split off in double.
        const double wide = fabsf(x);
        const int exponent = int(cktune::bit_cast<cktune::u64>(wide * 1.4142135623730951) >> 52) - 1023;
        const double power = double(y) * (double(exponent) + log2f(ldexpf(fabsf(x), -exponent)));
        size = ldexpf(exp2f(float(power - rint(power))), int(rint(power)));
    }
    if (!signbit(x)) return size;
    if (y != truncf(y)) return x == 0 || isinf(x) ? size : __builtin_nanf("");
    return y / 2 != truncf(y / 2) ? -size : size;
}
CKTUNE_INLINE float pow(float x, float y) { return powf(x, y); }
CKTUNE_INLINE float pow(float x, int y) { return powf(x, y); }
double pow(double, double) = delete ("only the float version is here: use powf");

#define CKTUNE_FLOAT_ONLY(name)                              \
    CKTUNE_INLINE float name(float x) { return name##f(x); } \
    double name(double) = delete ("only the float version is here: use " #name "f");
CKTUNE_FLOAT_ONLY(exp)
CKTUNE_FLOAT_ONLY(exp2)
CKTUNE_FLOAT_ONLY(expm1)
CKTUNE_FLOAT_ONLY(log)
CKTUNE_FLOAT_ONLY(log2)
CKTUNE_FLOAT_ONLY(log10)
CKTUNE_FLOAT_ONLY(log1p)
CKTUNE_FLOAT_ONLY(sin)
CKTUNE_FLOAT_ONLY(cos)
CKTUNE_FLOAT_ONLY(tan)
CKTUNE_FLOAT_ONLY(tanh)
CKTUNE_FLOAT_ONLY(erf)
#undef CKTUNE_FLOAT_ONLY

CKTUNE_INLINE float __expf(float x) { return cktune::fast_exp2(1.44269504f * x); }
CKTUNE_INLINE float __log2f(float x) { return cktune::fast_log2(x); }
CKTUNE_INLINE float __logf(float x) { return 0.69314718f * __log2f(x); }
CKTUNE_INLINE float __powf(float x, float y) { return cktune::fast_exp2(y * __log2f(x)); }
CKTUNE_INLINE float __sinf(float x) { return __builtin_sinf(x); }
CKTUNE_INLINE float __cosf(float x) { return __builtin_cosf(x); }
CKTUNE_INLINE void __sincosf(float x, float* sine, float* cosine) { *sine = __sinf(x), *cosine = __cosf(x); }
CKTUNE_INLINE float __fdividef(float a, float b) { return a / b; }
CKTUNE_INLINE float __fdiv_rn(float a, float b) { return a / b; }
CKTUNE_INLINE float __fadd_rn(float a, float b) { return a + b; }
CKTUNE_INLINE float __fsub_rn(float a, float b) { return a - b; }
CKTUNE_INLINE float __fmul_rn(float a, float b) { return a * b; }
CKTUNE_INLINE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
CKTUNE_INLINE float __frcp_rn(float x) { return 1 / x; }
CKTUNE_INLINE float __fsqrt_rn(float x) { return sqrtf(x); }
CKTUNE_INLINE float __frsqrt_rn(float x) { return cktune::fast_rsqrt(x); }
CKTUNE_INLINE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
CKTUNE_INLINE int __float2int_rn(float x) { return int(rintf(x)); }
CKTUNE_INLINE int __float2int_rz(float x) { return int(x); }
CKTUNE_INLINE int __float2int_rd(float x) { return int(floorf(x)); }
CKTUNE_INLINE int __float2int_ru(float x) { return int(ceilf(x)); }
CKTUNE_INLINE float __int2float_rn(int x) { return float(x); }
CKTUNE_INLINE long lrintf(float x) { return long(rintf(x)); }
CKTUNE_INLINE long lroundf(float x) { return long(roundf(x)); }
