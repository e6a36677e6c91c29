// The mathematical functions that the compiler can make without ROCm's device library.
#pragma once

#include <cmath>
#include <cstdio>

#define HIP_MATH static __device__ __forceinline__

HIP_MATH float expf(float x) { return __builtin_expf(x); }
HIP_MATH float exp2f(float x) { return __builtin_exp2f(x); }
HIP_MATH float logf(float x) { return __builtin_logf(x); }
HIP_MATH float log2f(float x) { return __builtin_log2f(x); }
HIP_MATH float sqrtf(float x) { return __builtin_sqrtf(x); }
HIP_MATH float rsqrtf(float x) { return __builtin_amdgcn_rsqf(x); }
HIP_MATH float fabsf(float x) { return __builtin_fabsf(x); }
HIP_MATH float ceilf(float x) { return __builtin_ceilf(x); }
HIP_MATH float floorf(float x) { return __builtin_floorf(x); }
HIP_MATH float rintf(float x) { return __builtin_rintf(x); }
HIP_MATH float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
HIP_MATH float fminf(float a, float b) { return __builtin_fminf(a, b); }
HIP_MATH float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
HIP_MATH double abs(double x) { return __builtin_fabs(x); }
HIP_MATH double ceil(double x) { return __builtin_ceil(x); }
HIP_MATH double floor(double x) { return __builtin_floor(x); }
HIP_MATH bool isnan(float x) { return __builtin_isnan(x); }
HIP_MATH bool isnan(double x) { return __builtin_isnan(x); }

HIP_MATH float __expf(float x) { return __builtin_amdgcn_exp2f(x * float(M_LOG2E)); }
HIP_MATH float __logf(float x) { return __builtin_logf(x); }
HIP_MATH float __frcp_rn(float x) { return 1.0f / x; }

HIP_MATH float __ocml_exp_f32(float x) { return __builtin_expf(x); }
HIP_MATH float __ocml_native_recip_f32(float x) { return __builtin_amdgcn_rcpf(x); }
HIP_MATH _Float16 __ocml_exp_f16(_Float16 x) { return __builtin_expf16(x); }
HIP_MATH _Float16 __ocml_log_f16(_Float16 x) { return __builtin_logf16(x); }
HIP_MATH _Float16 __ocml_ceil_f16(_Float16 x) { return __builtin_ceilf16(x); }
HIP_MATH _Float16 __ocml_floor_f16(_Float16 x) { return __builtin_floorf16(x); }

// CK refers to these too. Calling one is a compile error, because a substitute would differ from the code
// that the user later builds with ROCm.
#define HIP_ABSENT(name) \
    __device__ __attribute__((error("it needs ROCm's device library: install ROCm"))) name
#define HIP_ABSENT_UNARY(name)                           \
    HIP_ABSENT(float name##f)(float) __asm__(#name "f"); \
    HIP_ABSENT(double name)(double) __asm__(#name);

HIP_ABSENT_UNARY(sin)
HIP_ABSENT_UNARY(asin)
HIP_ABSENT_UNARY(sinh)
HIP_ABSENT_UNARY(asinh)
HIP_ABSENT_UNARY(cos)
HIP_ABSENT_UNARY(acos)
HIP_ABSENT_UNARY(cosh)
HIP_ABSENT_UNARY(acosh)
HIP_ABSENT_UNARY(tan)
HIP_ABSENT_UNARY(atan)
HIP_ABSENT_UNARY(tanh)
HIP_ABSENT_UNARY(atanh)
HIP_ABSENT_UNARY(expm1)
HIP_ABSENT_UNARY(erf)
HIP_ABSENT(float powf)(float, float) __asm__("powf");
HIP_ABSENT(int printf)(const char*, ...) __asm__("printf");
HIP_ABSENT(_Float16 __ocml_sin_f16)(_Float16);

#undef HIP_ABSENT_UNARY
#undef HIP_ABSENT
#undef HIP_MATH
