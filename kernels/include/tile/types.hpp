// Element types, and the little of <type_traits> that kernels need.
#pragma once

namespace tile {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using fp32 = float;

// Storage only: arithmetic is done in fp32.
struct fp16 { u16 bits; };
struct bf16 { u16 bits; };
struct fp8 { u8 bits; };  // e4m3: FNUZ or OCP, as the target has it
// Two 4-bit values, the even one in the low bits.
struct fp4x2 { u8 bits; };  // e2m1
struct uint4x2 { u8 bits; };

// The units in which memory is accessed.
struct alignas(8) u32x2 { u32 word[2]; };
struct alignas(16) u32x4 { u32 word[4]; };

// `stream` marks data that is touched once, so that it does not push out data that is reused.
enum class Cache { keep, stream };
enum class Round { truncate, nearest };

template <class A, class B> inline constexpr bool same = false;
template <class A> inline constexpr bool same<A, A> = true;

template <class T> inline constexpr int bits_of = same<T, fp4x2> || same<T, uint4x2> ? 4 : 8 * sizeof(T);

template <bool If, class Then, class Else> struct Select { using type = Then; };
template <class Then, class Else> struct Select<false, Then, Else> { using type = Else; };
template <bool If, class Then, class Else> using select = typename Select<If, Then, Else>::type;

template <class T> struct Mutable { using type = T; };
template <class T> struct Mutable<const T> { using type = T; };
template <class T> using without_const = typename Mutable<T>::type;

template <class T> struct Pointee;
template <class T> struct Pointee<T*> { using type = T; };
template <class T> using without_pointer = typename Pointee<T>::type;

template <int Bytes>
using unit = select<Bytes == 1, u8,
                    select<Bytes == 2, u16, select<Bytes == 4, u32, select<Bytes == 8, u32x2, u32x4>>>>;

}  // namespace tile
