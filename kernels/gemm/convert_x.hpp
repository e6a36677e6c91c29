// Turns x's fp8 codes into what the matrix cores take: FNUZ codes, or fp16 on a chip with no fp8. The same
// bits may then stand for half or twice as much, so the scales are multiplied to make up for that.
#pragma once

#include "tile/mma.hpp"

namespace tile::dense {

template <class Operand>
struct ConvertXArguments {
    const u32x4* x;
    const float* x_scale;
    Operand* codes;
    float* scales;
    i64 chunks, scale_count;
    float factor;
};

}  // namespace tile::dense

// A thread for each chunk. There are no more scales than chunks.
template <class C>
TILE_DEVICE void gemm_convert_x(const tile::dense::ConvertXArguments<typename C::Weights::Operand>& a) {
    using namespace tile;
    using Format = typename C::Weights;
    const i64 at = block_id() * C::threads + thread_id();
    if (at < a.scale_count) a.scales[at] = a.x_scale[at] * a.factor;
    if (at >= a.chunks) return;
    const u32x4 given = load_unit<Cache::keep>(a.x + at);
    Vector<typename Format::Operand, 16> codes;
    sweep_span<4>([&](int word) {
        sweep_span<4>([&](int i) {
            if constexpr (Format::ratio == 1) {
                // The negative zero of OCP's fp8 is the NaN of FNUZ.
                const u8 code = u8(given.word[word] >> 8 * i);
                codes.set(4 * word + i, fp8{u8(code == 0x80 ? 0 : code)});
            } else {
                codes.set(4 * word + Format::place(i), Format::widen(given.word[word], 0)[i]);
            }
        });
    });
    codes.store(a.codes + 16 * at);
}
