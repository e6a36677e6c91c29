// How a generated entry point calls an ordinary kernel. cktune/build/plain/source.py writes its uses.
#pragma once

// CKTUNE_GLOBAL replaces `__global__` in the user's files, so that the kernel is inlined into the entry.
#if defined(TILE_HOST)
#define CKTUNE_INLINE __attribute__((always_inline)) inline
#define CKTUNE_GLOBAL
#elif defined(TILE_AMD)
#define CKTUNE_INLINE __attribute__((host, device, always_inline)) inline
#define CKTUNE_GLOBAL __attribute__((host, device, always_inline))
#else
#define CKTUNE_INLINE __device__ __forceinline__
#define CKTUNE_GLOBAL __device__ __attribute__((always_inline))
#endif
#define CKTUNE_IGNORE(...)

#if !defined(TILE_HOST)
#define CKTUNE_EXTERN_SHARED __shared__
#define CKTUNE_DYNAMIC_LDS
#define CKTUNE_EXPORT(name, run, Packed, x, y, z, ...) \
    extern "C" __global__ void __VA_ARGS__ name(const Packed cktune_packed) { run(cktune_packed); }
#endif

struct __half;
struct __hip_bfloat16;
struct hip_bfloat16;

namespace cktune {

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

template <class A, class B> inline constexpr bool is_same = false;
template <class A> inline constexpr bool is_same<A, A> = true;
template <class T, class... Others> inline constexpr bool is_one_of = (is_same<T, Others> || ...);

template <class T>
inline constexpr bool is_whole = is_one_of<T, bool, char, signed char, unsigned char, short, u16, int, u32,
                                           long, unsigned long, long long, u64>;

template <class To, class From>
CKTUNE_INLINE To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
#if defined(__clang__)
    __builtin_memcpy(&to, &from, sizeof(To));
#else
    memcpy(&to, &from, sizeof(To));
#endif
    return to;
}

// Replaces a launch in the user's host code.
template <class... Arguments>
CKTUNE_INLINE void no_launch(const Arguments&...) {}

// Stands for a parameter that the kernel lacks, so that a wrong count gives one error.
struct Absent;

template <int Index, class... Types> struct Nth { using type = Absent*; };
template <class First, class... Rest> struct Nth<0, First, Rest...> { using type = First; };
template <int Index, class First, class... Rest> struct Nth<Index, First, Rest...> : Nth<Index - 1, Rest...> {
};

template <class... Types>
struct Parameters {
    static constexpr int count = sizeof...(Types);
    template <int Index> using At = typename Nth<Index, Types...>::type;
};

template <class... Types>
CKTUNE_INLINE Parameters<Types...> parameters_of(void (*kernel)(Types...));

enum class Element { fp16, bf16, fp32, fp64, other };

// An integer may hold any element's bits, and a vector or a struct several elements.
template <class T>
CKTUNE_INLINE constexpr bool can_hold(Element element, int bytes) {
    if constexpr (is_one_of<T, void, Absent>) return true;
    else if constexpr (is_one_of<T, float>) return element == Element::fp32;
    else if constexpr (is_one_of<T, double>) return element == Element::fp64;
    else if constexpr (is_one_of<T, __half>) return element == Element::fp16;
    else if constexpr (is_one_of<T, __hip_bfloat16, hip_bfloat16>) return element == Element::bf16;
    else if constexpr (is_whole<T>) return sizeof(T) == bytes;
    else return sizeof(T) % bytes == 0;
}

// The kinds of argument. Each says which parameters it fits, and converts its packed fields to one.
template <Element Kind, int Bytes>
struct Tensor {
    template <class T> struct Pointer { static constexpr bool fits = false; };
    template <class T> struct Pointer<T*> { static constexpr bool fits = can_hold<T>(Kind, Bytes); };
    template <class T> struct Pointer<const T*> : Pointer<T*> {};
    template <class T> struct Pointer<volatile T*> : Pointer<T*> {};
    template <class T> struct Pointer<const volatile T*> : Pointer<T*> {};

    template <class T>
    static CKTUNE_INLINE constexpr bool fits() {
        return Pointer<T>::fits;
    }
    template <class T>
    static CKTUNE_INLINE T as(void* address) {
        return static_cast<T>(address);
    }
};

struct Null {
    template <class T> struct Pointer { static constexpr bool fits = false; };
    template <class T> struct Pointer<T*> { static constexpr bool fits = true; };

    template <class T>
    static CKTUNE_INLINE constexpr bool fits() {
        return Pointer<T>::fits;
    }
    // It is read as an argument, or the compiler would drop the kernel's tests of it.
    template <class T>
    static CKTUNE_INLINE T as(long long zero) {
        return reinterpret_cast<T>(zero);
    }
};

// A number is packed in each form that a parameter may have, so that the kernel spends nothing on it.
struct Real {
    template <class T>
    static CKTUNE_INLINE constexpr bool fits() {
        return is_one_of<T, float, double, __half, __hip_bfloat16, hip_bfloat16, Absent*>;
    }
    template <class T>
    static CKTUNE_INLINE T as(long long whole, double wide, long long fp32_bits) {
        if constexpr (is_whole<T> || __is_enum(T)) return T(whole);
        else if constexpr (is_one_of<T, double>) return wide;
        else return T(bit_cast<float>(u32(fp32_bits)));
    }
};

// Its magnitude is below 2^Bits. That is 31 at least, so that one build serves all ordinary sizes.
template <int Bits>
struct Whole : Real {
    template <class T>
    static CKTUNE_INLINE constexpr bool fits() {
        if constexpr (is_whole<T>) return Bits == 31 || Bits + (T(-1) < T(0)) <= 8 * sizeof(T);
        else return __is_enum(T) || Real::fits<T>();
    }
};

enum class Shuffle { index, up, down, butterfly };

}  // namespace cktune
