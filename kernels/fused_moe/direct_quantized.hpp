// The direct pipeline for quantised weights. Each block quantises its vectors for itself, which saves two
// launches, and keeps them in LDS as fp32, with their scales applied.
#pragma once

#include "direct.hpp"
#include "quantize.hpp"

namespace tile::moe {

// A segment of one vector's products with one expert's matrices.
struct Segment {
    const float* vector;  // in LDS
    u32 expert;
    int index;
    float factor, bias_factor;
};

template <class C, int Parts>
struct QuantizedProducts : VectorSums<C, Parts, 128 / C::Weights::bits> {
    using Format = typename C::Weights;
    static constexpr int per_chunk = 128 / Format::bits;
    using Sums = VectorSums<C, Parts, per_chunk>;
    static constexpr int loads = Sums::loads, strips = Sums::strips;

    struct Loaded : Segment {
        u32x4 codes[loads][Parts][strips];
        u32 scales[loads][Parts][strips];
    };

    const DirectArguments<typename C::T>& a;
    int height, row_chunks, block_col;

    TILE_DEVICE QuantizedProducts(const DirectArguments<typename C::T>& a, i64 height, i64 width,
                                  int block_col)
        : a(a), height(height), row_chunks(u32(width) / per_chunk), block_col(block_col) {}

    // Adds up segment_of(i) for all i below `count`, while the next one's weights are on their way. `stage`
    // fills LDS. It goes first, since its loads would otherwise queue behind those of the weights.
    template <class SegmentOf, class Stage>
    TILE_DEVICE void run(int count, SegmentOf segment_of, Stage stage) {
        const auto own = [&](int i) { return segment_of(min(i, count - 1)); };
        int i = this->wave_k();
        const Segment first = own(i);
        Segment next = own(i + C::waves_k);
        stage();
        Loaded ahead = load(first, i < count);
        block_sync();
        for (; i < count; i += C::waves_k) {
            const Loaded arrived = ahead;
            const Segment after_next = own(i + 2 * C::waves_k);
            ahead = load(next, i + C::waves_k < count);
            next = after_next;
            if (arrived.expert < a.experts) add(arrived);
        }
    }

    // Quantises a row of `a.rows` into `lds`.
    template <int RowThreads>
    TILE_DEVICE void stage(i64 row, float* lds) const {
        const int chunks = row_chunks * (per_chunk / 8);
        quantize_row<C, float, RowThreads, 4>(
            chunks,
            [&](int chunk) { return Vector<typename C::T, 8>::load(a.rows + (row * chunks + chunk) * 8); },
            [&](int chunk, const Eight& values, const auto&) { values.store(lds + 8 * chunk); });
    }

private:
    TILE_DEVICE Loaded load(const Segment& segment, bool exists) const {
        Loaded loaded;
        static_cast<Segment&>(loaded) = segment;
        loaded.expert = uniform(segment.expert);
        if (!exists || loaded.expert >= a.experts) return loaded;
        auto& codes = loaded.codes;
        auto& scales = loaded.scales;
        const u32 own_row = u32(thread_id()) % strip_rows;
        this->for_each_sum([&](int part, int q) {
            const i64 first_row = (i64(loaded.expert) * Parts + part) * height +
                                  min(block_col + this->first_col(q), height - strip_rows);
            const u32x4* strip = a.weights + first_row * stored_chunks<Format>(row_chunks);
            sweep_span<loads>([&](int i) {
                const u32 chunk = min(Sums::own_chunk(segment.index, i), u32(row_chunks - 1));
                codes[i][part][q] = load_unit<weight_hint<C>>(strip + (chunk * strip_rows + own_row));
                if constexpr (Format::group_chunks > 0) {
                    scales[i][part][q] =
                        load_scale<Format, weight_hint<C>>(strip, row_chunks, own_row, chunk);
                } else if constexpr (Format::row_group > 0) {
                    const float* blocks = block_scales<typename C::Weights, C::scale_rows>(
                        a.weight_scales, first_row, row_chunks * per_chunk);
                    scales[i][part][q] = bit_cast<u32>(blocks[chunk / (Format::row_group / per_chunk)]);
                } else {
                    scales[i][part][q] = bit_cast<u32>(a.weight_scales[first_row + own_row]);
                }
            });
        });
        pin_loads();
        return loaded;
    }

    TILE_DEVICE void add(const Loaded& segment) {
        if (C::bias && segment.index == 0)
            this->add_bias(a.bias, i64(segment.expert) * Parts, height, block_col, segment.bias_factor);
        sweep_span<loads>([&](int i) {
            const int chunk = Sums::own_chunk(segment.index, i);
            const auto x =
                Vector<float, per_chunk>::load(segment.vector + min(chunk, row_chunks - 1) * per_chunk);
            this->for_each_sum([&](int part, int q) {
                const u32 scale = segment.scales[i][part][q];
                float dot = 0.0f;
                sweep_span<4>([&](int word) {
                    const auto weights = Format::widen(segment.codes[i][part][q].word[word], scale);
                    sweep_span<Format::per_word>([&](int e) {
                        dot = fma(x[column_in_chunk<Format>(word, e)], to_float(weights[e]), dot);
                    });
                });
                const float factor = segment.factor * (Format::bits == 8 ? bit_cast<float>(scale) : 1.0f);
                this->sums[part][q] = fma(chunk < row_chunks ? dot : 0.0f, factor, this->sums[part][q]);
            });
        });
    }
};

}  // namespace tile::moe

// The grid is slots by tokens by slices.
template <class C>
TILE_DEVICE void moe_quantized_direct_gate_up(const tile::moe::DirectArguments<typename C::T>& a) {
    using namespace tile;
    constexpr int parts = C::gate_up ? 2 : 1;
    const i64 token = block_id<1>(), pair = token * a.topk + block_id();
    const int block_col = int(block_id<2>()) * C::block_n;
    const u32 expert = a.template expert_of<C>(pair);
    // With a map most pairs are elsewhere, so it pays to wait for the id.
    if (C::mapped && uniform(expert) >= a.experts) return;
    const float weight = a.weight_if(C::weight_on_input, pair);
    float* x = dynamic_shared<float>();
    moe::QuantizedProducts<C, parts> products(a, a.intermediate, a.hidden, block_col);
    products.run(
        products.segments(products.row_chunks),
        [&](int i) { return moe::Segment{x, expert, i, weight, 1.0f}; },
        [&] { products.template stage<C::threads>(token, x); });
    products.store_y(a, pair, block_col);
}

// The grid is tokens by slices. The segments of all the token's slots are shared among the waves.
template <class C>
TILE_DEVICE void moe_quantized_direct_down(const tile::moe::DirectArguments<typename C::T>& a) {
    using namespace tile;
    const i64 token = block_id();
    const u32 topk = u32(a.topk), width = u32(a.intermediate);
    const int block_col = int(block_id<1>()) * C::block_n;
    float* y = dynamic_shared<float>();
    moe::QuantizedProducts<C, 1> products(a, a.hidden, a.intermediate, block_col);
    products.run(
        topk * products.segments(products.row_chunks),
        [&](u32 i) {
            const u32 slot = i % topk;
            const float weight = a.weight_if(!C::weight_on_input, token * topk + slot);
            const u32 expert = a.template expert_of<C>(token * topk + slot);
            return moe::Segment{y + slot * width, expert, int(i / topk), weight, weight};
        },
        [&] {
            for (u32 slot = products.wave; slot < topk; slot += C::threads / wave_size)
                products.template stage<wave_size>(token * topk + slot, y + slot * width);
        });
    products.store_out(a, token, block_col);
}
