#include "tile/tile.hpp"

using namespace tile;

template <class T>
struct Arguments {
    const T *x, *weight;
    T* y;
    i64 m, n;
    float epsilon;
};

template <class C>
TILE_DEVICE void rmsnorm(const Arguments<typename C::T>& a) {
    using D = Distribution<1, C::threads, 1, C::repeat_n, C::vector_n>;
    const auto x = window<D>(a.x, a.m, a.n, a.n, block_id()).load();
    const auto weight = row_window<D>(a.weight, a.n).load();

    PerRow<float, 1> squares{};
    sweep(x, [&](Index i) { squares[0] += to_float(x[i]) * to_float(x[i]); });
    const float scale = fast_rsqrt(reduce_rows<D>(squares, Sum{})[0] / a.n + a.epsilon);
    const auto y = transform(x, [&](Index i) { return to_float(x[i]) * scale * to_float(weight[i]); });
    window<D>(a.y, a.m, a.n, a.n, block_id()).store(narrow<typename C::T>(y));
}
