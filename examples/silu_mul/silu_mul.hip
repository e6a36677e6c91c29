// y = silu(gate) * up, in CK Tile. A block takes one tile of one row.

// Before ROCm 7, CK truncates to bf16 unless it is told to round.
#define CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT 0
#include "ck_tile/core.hpp"

template <class T>
struct SiluMulArguments {
    const T *gate, *up;
    T* y;
    long long n;
};

template <class C>
__device__ void silu_mul(const SiluMulArguments<typename C::T>& a) {
    using namespace ck_tile;
    constexpr int wave = get_warp_size(), width = C::repeat_n * C::threads * C::vector_n;
    using Spread = tile_distribution_encoding<
        sequence<>, tuple<sequence<C::repeat_n, C::threads / wave, wave, C::vector_n>>,
        tuple<sequence<1>, sequence<1>>, tuple<sequence<1>, sequence<2>>, sequence<1, 1>, sequence<0, 3>>;

    const auto window = [&](auto* matrix) {
        const auto row = make_naive_tensor_view<address_space_enum::global>(
            matrix + blockIdx.x * a.n, make_tuple(index_t(a.n)), make_tuple(1), number<C::vector_n>{},
            number<1>{});
        const auto lengths = make_tuple(number<width>{});
        return make_tile_window(pad_tensor_view(row, lengths, sequence<true>{}), lengths,
                                {index_t(blockIdx.y * width)}, make_static_tile_distribution(Spread{}));
    };
    const auto gated = [](auto gate, auto up) {
        const float g = type_convert<float>(gate);
        return type_convert<typename C::T>(g / (1.0f + ck_tile::exp(-g)) * type_convert<float>(up));
    };
    auto y = window(a.y);
    store_tile(y, tile_elementwise_in(gated, load_tile(window(a.gate)), load_tile(window(a.up))));
}
