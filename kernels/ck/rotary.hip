// A kernel around CK's BlockRotaryEmbedding, which CK itself calls only from within attention. A block takes
// the tile that it would take there: kM0 tokens of one head, kK0 columns wide.

// Before ROCm 7, CK truncates to bf16 unless it is told to round.
#define CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT 0

#include "entry.hpp"

#include "ck_tile/ops/fmha/block/block_rotary_embedding.hpp"

template <class C>
struct CkRotary {
    using X = typename C::DataType;
    using Angle = std::conditional_t<C::angle_bytes == 4, float, X>;
    using Position = std::conditional_t<C::position_bytes == 4, tile::i32, tile::i64>;
    static constexpr auto style = C::kInterleaved ? ck_tile::RotaryEmbeddingEnum::INTERLEAVED
                                                  : ck_tile::RotaryEmbeddingEnum::HALF_ROTATED;
    using Rotary = ck_tile::BlockRotaryEmbedding<style>;

    static constexpr int wave = ck_tile::get_warp_size();
    static constexpr int lanes = C::kK0 / C::KPerThread;
    static constexpr int rows_at_once = C::kBlockSize / lanes;
    static constexpr int steps = C::kM0 / rows_at_once;
    // Interleaved, both columns of a pair read one entry of the tables.
    static constexpr int table_vector = C::kInterleaved ? C::KPerThread / 2 : C::KPerThread;

    static_assert(C::kBlockSize == C::threads && steps * rows_at_once == C::kM0);
    static_assert(wave % lanes == 0, "in place, a row must stay within one wave");

    struct Arguments {
        X *q, *k;
        const Angle *cos, *sin;
        const Position* positions;
        tile::i64 tokens, heads, rotary_dim;
        tile::i64 q_head_stride, k_head_stride, q_stride, k_stride, table_stride;
        tile::i64 table_rows;  // as many as CK's offsets can reach
    };

    // One row and `Vector` columns for each thread, from `row` on. What is outside the matrix is left alone.
    template <int Vector, class T>
    static TILE_DEVICE auto window(T* first, int rows, int cols, int stride, int row) {
        using namespace ck_tile;
        using Spread = tile_distribution_encoding<
            sequence<>, tuple<sequence<C::kBlockSize / wave, wave / lanes>, sequence<lanes, Vector>>,
            tuple<sequence<1>, sequence<1, 2>>, tuple<sequence<0>, sequence<1, 0>>, sequence<2>, sequence<1>>;
        const auto lengths = ck_tile::make_tuple(number<rows_at_once>{}, number<lanes * Vector>{});
        const auto matrix = make_naive_tensor_view<address_space_enum::global>(
            first, ck_tile::make_tuple(rows, cols), ck_tile::make_tuple(stride, 1), number<Vector>{},
            number<1>{});
        return make_tile_window(pad_tensor_view(matrix, lengths, sequence<true, true>{}), lengths, {row, 0},
                                make_static_tile_distribution(Spread{}));
    }

    static TILE_DEVICE void run(const Arguments& a) {
        using cktune::index;
        const tile::i64 first_token = tile::i64(blockIdx.x) * C::kM0;
        const bool of_q = blockIdx.y < a.heads;
        const int stride = index(of_q ? a.q_stride : a.k_stride), rotary_dim = index(a.rotary_dim);
        X* const head =
            (of_q ? a.q + blockIdx.y * a.q_head_stride : a.k + (blockIdx.y - a.heads) * a.k_head_stride) +
            first_token * stride;
        const int rows = index(a.tokens - first_token < C::kM0 ? a.tokens - first_token : C::kM0);
        const int own_row = threadIdx.x / lanes, columns_end = (threadIdx.x % lanes + 1) * C::KPerThread;
        const auto part = [&](int step) {
            return window<C::KPerThread>(head, rows, rotary_dim, stride, step * rows_at_once);
        };

        decltype(ck_tile::load_tile(part(0))) tiles[steps];
        TILE_UNROLL
        for (int step = 0; step < steps; ++step) {
            // CK assumes consecutive positions, so each thread shifts the tables' windows to its own
            // position.
            const int row = ck_tile::min(step * rows_at_once + own_row, rows - 1);
            const int origin = index(a.positions[first_token + row]) - own_row;
            const auto table = [&](const Angle* first) {
                return window<table_vector>(first, index(a.table_rows), rotary_dim / 2, index(a.table_stride),
                                            origin);
            };
            tiles[step] = ck_tile::load_tile(part(step));
            Rotary::apply(tiles[step], part(step), table(a.cos), table(a.sin), rotary_dim, columns_end);
        }
        TILE_UNROLL
        for (int step = 0; step < steps; ++step) {
            auto destination = part(step);
            ck_tile::store_tile(destination, tiles[step]);
        }
    }
};

template <class C>
TILE_DEVICE void ck_rotary(const typename CkRotary<C>::Arguments& a) {
    CkRotary<C>::run(a);
}
