// One block GEMM, from its three parts: `exact` gets the sums, and `rounded` the epilogue's results.
#include "tile/mma.hpp"

using namespace tile;

template <class Sum, class Result>
struct Arguments {
    const void* a;
    const u32x4* b;
    Sum* exact;
    Result* rounded;
    i64 m, n, row_chunks;
};

template <class C>
TILE_DEVICE void block_gemm(const Arguments<typename C::Sum, typename C::Result>& a) {
    using T = typename C::T;
    using G = BlockGemm<WarpGemm<T, T, typename C::Sum, C::size, C::warp_k>, Extents<64, 64, C::block_k>,
                        Extents<C::waves_m, 1, C::waves_k>, C::depth>;
    u32x4* lds = dynamic_shared<u32x4>();
    const ShuffledMatrix b = ShuffledMatrix::of(a.b, 0, a.n, a.row_chunks);
    const auto row_of = [&](int row) { return row < a.m ? row : -1; };
    G gemm;
    if (!GemmPipeline<G>::run(gemm, lds, a.a, b.row_chunks, row_of,
                              [&](int strip) { return b.strip(strip * strip_rows); }))
        return;
    gemm.for_each_run([&](int r, int e, int row, int col) {
        sweep_span<G::repeat_n>([&](int q) {
            sweep_span<G::Core::run>([&](int i) {
                const int own_col = gemm.first_col(q) + col + i;
                if (row < a.m && own_col < a.n) a.exact[row * a.n + own_col] = gemm.sums[r][q][e + i];
            });
        });
    });
    GemmEpilogue<G, typename C::Result>::store(
        gemm, lds, a.rounded, int(a.n), 0, [&](int r, int row) { return row_of(gemm.first_row(r) + row); },
        [&](int r, int q, int e) { return float(gemm.sums[r][q][e]); });
}
