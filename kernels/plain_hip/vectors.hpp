// The arithmetic that HIP has on vectors. These are templates, so that a kernel's own operators win.
#pragma once

namespace cktune {

template <class T>
concept Vector = is_one_of<T, float2, float3, float4, double2, int2, int3, int4, uint2, uint3, uint4>;
template <class T>
concept Scalar = is_whole<T> || is_one_of<T, float, double>;

// Returns the vector of `combine(a, b)` on each element. Either may be a scalar.
template <class V, class A, class B, class Combine>
CKTUNE_INLINE V elementwise(const A& a, const B& b, Combine combine) {
    using T = decltype(V::x);
    struct Elements { T at[sizeof(V) / sizeof(T)]; } result;
    const auto element = [](const auto& operand, int i) {
        if constexpr (requires { operand.x; }) return bit_cast<Elements>(operand).at[i];
        else return T(operand);
    };
    for (int i = 0; i < int(sizeof(V) / sizeof(T)); ++i) result.at[i] = combine(element(a, i), element(b, i));
    return bit_cast<V>(result);
}

}  // namespace cktune

#define CKTUNE_VECTOR_OPERATOR(sign)                                                  \
    template <cktune::Vector V, class B>                                              \
        requires(cktune::is_one_of<B, V> || cktune::Scalar<B>)                        \
    CKTUNE_INLINE V operator sign(const V& a, const B& b) {                           \
        return cktune::elementwise<V>(a, b, [](auto x, auto y) { return x sign y; }); \
    }                                                                                 \
    template <cktune::Scalar A, cktune::Vector V>                                     \
    CKTUNE_INLINE V operator sign(const A& a, const V& b) {                           \
        return cktune::elementwise<V>(a, b, [](auto x, auto y) { return x sign y; }); \
    }                                                                                 \
    template <cktune::Vector V, class B>                                              \
    CKTUNE_INLINE V& operator sign## = (V & a, const B& b) {                          \
        return a = a sign b;                                                          \
    }
CKTUNE_VECTOR_OPERATOR(+)
CKTUNE_VECTOR_OPERATOR(-)
CKTUNE_VECTOR_OPERATOR(*)
CKTUNE_VECTOR_OPERATOR(/)
#undef CKTUNE_VECTOR_OPERATOR

template <cktune::Vector V>
CKTUNE_INLINE V operator-(const V& a) {
    return a * -1;
}
