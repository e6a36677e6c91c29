// A user's kernels that use every name that docs/tile-library.md lists. All values are small whole numbers.
#include "tile/tile.hpp"

#include "tile/convert.hpp"
#include "tile/distribution.hpp"
#include "tile/mma.hpp"
#include "tile/mma_feeds.hpp"
#include "tile/mma_views.hpp"
#include "tile/platform.hpp"
#include "tile/platform/matrix.hpp"
#include "tile/reduce.hpp"
#include "tile/sweep.hpp"
#include "tile/vector.hpp"
#include "tile/window.hpp"

using namespace tile;

template <class T>
struct TileArguments {
    const T* x;
    const float* weight;
    T* y;
    i8* as_int8;
    fp8* as_fp8;
    float *sums, *maxima;
    i64 m, n, x_stride;
    float gain;
};

template <class C>
TILE_DEVICE void probe_tiles(const TileArguments<typename C::T>& a) {
    using T = typename C::T;
    using D = Distribution<2, C::threads / 2, 2, C::repeat_n, 4>;
    const i64 row = block_id() * D::block_m;
    auto in = window<D>(a.x, a.m, a.n, a.x_stride, row, 0);
    PerRow<float, D::rows> sums{}, maxima{};
    for (int col = 0; col < a.n; col += D::block_n, in.move(0, D::block_n)) {
        const Tile<T, D> x = in.load(from_float<T>(0.0f));
        const auto weight = row_window<D>(a.weight, a.n, col).load();
        const auto wide = transform(x, [&](Index i) { return to_float(x[i]); });

        Tile<float, D> y;
        auto steps = sweeper(x, [&](Index i) { y.set(i, a.gain * wide[i] * weight[{0, i.col}]); });
        TILE_UNROLL
        for (int access = 0; access < steps.accesses; ++access) steps.issue(access);
        const auto out = window<D>(a.y, a.m, a.n, a.n, row, col);
        sweep_span<D::repeat_n>([&](int repeat) { out.slice(repeat).store(narrow<T>(y.slice(repeat))); });
        window<D>(a.as_int8, a.m, a.n, a.n, row, col).store(narrow<i8>(wide));
        window<D>(a.as_fp8, a.m, a.n, a.n, row, col).store(narrow<fp8>(wide));

        sweep(x, [&](Index i) { sums[i.row] += wide[i]; });
        sweep<1, 2>(x, [&](Index left, Index right) { sums[left.row] += wide[left] + wide[right]; });
        sweep<2, 2>(x, [&](Index nw, Index ne, Index sw, Index se) {
            maxima[nw.row] = fmax(maxima[nw.row], fmax(fabs(wide[nw]), fabs(wide[ne])));
            maxima[sw.row] = fmax(maxima[sw.row], fmax(fabs(wide[sw]), fabs(wide[se])));
        });
    }
    store_per_row<D>(a.sums, a.m, row, reduce_rows<D>(sums, Sum{}));
    store_per_row<D>(a.maxima, a.m, row, reduce_rows<D>(maxima, Max{}));
}

struct LaneArguments {
    const float* ramp;
    i32* facts;
    i32* counters;
    float* copy;
};

// One block. Each thread writes a column of `facts`, in the order of `_facts` in probe.py.
template <class C>
TILE_DEVICE void probe_lanes(const LaneArguments& a) {
    const int t = thread_id();
    const float f = t;
    int next = 0;
    const auto put = [&](auto value) { a.facts[next++ * C::threads + t] = i32(value); };

    put(wave_size);
    put(fp8_is_ocp);
    put(t + block_id<0>() + block_id<1>() + block_id<2>());

    struct Exchange { int of[C::threads]; };
    shared<Exchange>().of[t] = t;
    dynamic_shared<int>()[t] = 2 * t;
    if (t == 0) a.counters[0] = a.counters[1] = 0;
    block_sync();
    put(shared<Exchange>().of[C::threads - 1 - t] + dynamic_shared<int>()[C::threads - 1 - t]);
    block_sync();
    shared<Exchange>().of[t] = 5 * t;
    wave_sync();
    put(shared<Exchange>().of[t ^ 1]);

    put(shuffle_xor<4>(u32(t)));
    put(shuffle(u32(t), 3));
    put(popcount(ballot(t % 4 == 0)));
    put(uniform(u32(t / wave_size)));
    // Only some chips have the instruction.
    if constexpr (has_wave_max) put(wave_max(u32(t)));
    else put(reduce_lanes<wave_size>(u32(t), Max{}));
    put(reduce_lanes<4>(f, Sum{}));

    atomic_add(a.counters, 1);
    atomic_max(a.counters + 1, t);
    pause();
    block_sync();
    put(atomic_add(a.counters, 0));
    put(atomic_add(a.counters + 1, 0));

    put(fma(f, 2.0f, 1.0f));
    put(fmin(f, 7.0f));
    put(fast_exp2(t % 8) + 0.5f);
    put(fast_rcp(1.0f / (f + 1)) + 0.5f);
    put(fast_rsqrt(1.0f / ((f + 1) * (f + 1))) + 0.5f);
    put(leading_zeros(u32(t + 1)));

    put(unpack(from_float<fp16>(f)));
    put(to_float(from_float<bf16>(f)));
    put(to_float(from_float<i8>(f)));
    put(from_float<fp8>(1.0f).bits);
    put(pack(fp16{}, 1.0f, 2.0f));
    put(pack(bf16{}, 1.0f, 2.0f));

    Vector<float, 4> four = Vector<float, 4>::load(a.ramp + 4 * t);
    four.set(0, four[3]);
    four.store(a.copy + 4 * t);
    u32 word = load_unit<Cache::stream>(reinterpret_cast<const u32*>(a.ramp) + t);
    store_unit<Cache::keep>(reinterpret_cast<u32*>(a.copy) + 4 * C::threads + t, word);
}

struct GemmArguments {
    const void* a;
    const u32x4* b;
    float* product;
};

// One block: product[32][64] = a[32][128] * transpose(b[64][128]), with b in strips of 16 rows.
template <class C>
TILE_DEVICE void probe_gemm(const GemmArguments& a) {
    constexpr int row_pieces = 128 / 8;
    using G = BlockGemm<Mma<typename C::T, 16, C::mma_k>, Extents<32, 64, 64>, Extents<1, 2, 1>, 2>;
    using Weights = WeightFeed<G, Cache::keep>;
    u32x4* lds = dynamic_shared<u32x4>();
    G gemm;
    RowFeed<G> rows(lds, a.a, row_pieces, [](int row) { return row; });
    Weights weights{lds + RowFeed<G>::extent};
    const auto strip_of = [&](u32 strip) { return a.b + strip * 16 * row_pieces; };
    gemm.template pipeline<true>(
        row_pieces / G::pieces,
        [&](int step, int slot) {
            rows.fetch(step, slot);
            weights.fetch(gemm, strips(strip_of, step * G::pieces, row_pieces), slot);
        },
        [&](int step, int slot) { rows.land(step, slot), operand_sync(); },
        [&](int step, int slot) { gemm.multiply(rows.view(step, slot), weights, slot); });
    gemm.for_each_run([&](int r, int e, int row, int col) {
        sweep_span<G::repeat_n>([&](int q) {
            sweep_span<G::Core::run>([&](int i) {
                a.product[row * 64 + gemm.first_col(q) + col + i] = gemm.sums[r][q][e + i];
            });
        });
    });
}
