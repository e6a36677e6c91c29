// Quantises rows of x or y for the GEMM that reads them. C describes the rule:
//
//   code_bits   8 for e4m3 with fp32 scales, 4 for e2m1 with e8m0 scales, or 16 to leave the values alone
//   group       the columns that share a scale, or 0 for the whole row
//   least_amax  an fp32 scale is at least that of this magnitude
#pragma once

#include "tile/mma.hpp"

namespace tile::moe {

using Eight = Vector<float, chunk_elements>;

// Rounds to nearest even, in a format with that many bits of mantissa, by pushing the others out of an fp32.
template <int MantissaBits>
TILE_DEVICE float round_mantissa(float value, float least_normal) {
    const float power = fmax(bit_cast<float>(bit_cast<u32>(value) & 0x7F800000), least_normal);
    const float shift = power * (3 << (22 - MantissaBits));
    return value + shift - shift;
}

// A group's scale, and the codes of its values. A NaN makes the scale NaN. An Operand of 16 bits holds
// widened codes, and one of fp32 holds the codes times their scale.
template <class C, class Operand>
struct Fp8Group {
    static constexpr bool has_scales = !same<Operand, float>;
    // FNUZ has the same codes, which stand for half as much.
    static constexpr float greatest = same<Operand, fp8> && !fp8_is_ocp ? 224 : 448;

    float scale;

    static TILE_DEVICE int row_scale_bytes(int width) {
        return 4 * (C::group ? u32(width) / max(C::group, 1) : 1);
    }

    TILE_DEVICE explicit Fp8Group(u32 amax)
        : scale(bit_cast<float>(max(amax, bit_cast<u32>(float(C::least_amax)))) * (1 / greatest)) {}

    TILE_DEVICE Vector<Operand, 8> codes(Eight values) const {
        const float reciprocal = fast_rcp(scale);
        sweep_span<8>([&](int i) {
            const float quotient = values[i] * reciprocal;
            if constexpr (same<Operand, fp8>) values.set(i, quotient);
            else values.set(i, round_mantissa<3>(quotient, 0x1p-6f) * (has_scales ? 1.0f : scale));
        });
        if constexpr (same<Operand, fp8>) return narrow_in_range<fp8>(values);
        else return narrow<Operand>(values);
    }

    TILE_DEVICE void store_scale(u8* of_row, int group, int) const {
        reinterpret_cast<float*>(of_row)[group] = scale;
    }
};

// The same for MXFP4. A code times its scale is exact in bf16, so any Operand but fp4x2 holds that.
template <class C, class Operand>
struct Mxfp4Group {
    static constexpr bool has_scales = same<Operand, fp4x2>;
    static constexpr u32 nan = 255;

    u32 exponent;

    static TILE_DEVICE int row_scale_bytes(int width) { return (u32(width) + 127) / 128 * 4; }

    // The greatest magnitude is scaled into [4, 7), or to a little under 4 where it would reach 7.
    TILE_DEVICE explicit Mxfp4Group(u32 amax)
        : exponent(amax >= 0x7F800000 ? nan : max((amax + 0x200000) >> 23, 2u) - 2) {}

    TILE_DEVICE auto codes(Eight values) const {
        const float reciprocal = bit_cast<float>((254 - exponent) << 23);
        const float scale = bit_cast<float>(exponent == nan ? 0x7FC00000 : exponent << 23);
        Vector<fp4x2, 4> packed{};
        sweep_span<8>([&](int i) {
            const float magnitude = fmin(round_mantissa<1>(fabs(values[i]) * reciprocal, 1.0f), 6.0f);
            const u32 sign = bit_cast<u32>(values[i]) & 0x80000000;
            const u32 code = magnitude < 1 ? u32(2 * magnitude) : (bit_cast<u32>(magnitude) >> 22) - 252;
            packed.word[0] |= (code | sign >> 28) << 4 * i;
            values.set(i, bit_cast<float>(bit_cast<u32>(magnitude * scale) | sign));
        });
        if constexpr (has_scales) return packed;
        else return narrow<Operand>(values);
    }

    // The GEMM reads whole words of scales, so the row's last group also fills the rest of its word.
    TILE_DEVICE void store_scale(u8* of_row, int group, int width) const {
        const int end = (group + 1) * C::group == width ? row_scale_bytes(width) : group + 1;
        for (int i = group; i < end; ++i) of_row[i] = u8(exponent);
    }
};

template <class C, class Operand>
using ScaledGroup = select<C::code_bits == 4, Mxfp4Group<C, Operand>, Fp8Group<C, Operand>>;

// Goes over a row of 16-bit values with RowThreads neighbouring threads, which each have Batch loads in
// flight. load(chunk) gives eight values, and store(chunk, codes, group) takes them. Whole waves must call it
// together, with the same number of chunks, or the whole block if a row spans several waves.
template <class C, class Operand, int RowThreads, int Batch, class Load, class Store>
TILE_DEVICE void quantize_row(int chunks, Load load, Store store) {
    const auto for_each_chunk = [&](auto body) {
        for (int first = 0; first < chunks; first += Batch * RowThreads) {
            const int own = first + u32(thread_id()) % RowThreads;
            Vector<typename C::T, 8> loaded[Batch];
            sweep_span<Batch>([&](int i) { loaded[i] = load(min(own + i * RowThreads, chunks - 1)); });
            sweep_span<Batch>([&](int i) {
                if (first + i * RowThreads < chunks) body(own + i * RowThreads, to_float(loaded[i]));
            });
        }
    };
    // As integers, magnitudes keep their order, and NaN is the greatest.
    const auto greatest = [](const Eight& values, u32 amax) {
        sweep_span<8>([&](int i) { amax = max(amax, values.word[i] & 0x7FFFFFFF); });
        return amax;
    };
    PerRow<u32, 1> amax{};
    if constexpr (C::code_bits < 16 && C::group == 0) {
        for_each_chunk([&](int, const Eight& values) { amax[0] = greatest(values, amax[0]); });
        amax = reduce_rows<Distribution<C::threads / RowThreads, RowThreads, 1, 1, 1>>(amax, Max{});
    }
    for_each_chunk([&](int chunk, const Eight& values) {
        if constexpr (C::group > 0) amax[0] = reduce_lanes<C::group / 8>(greatest(values, 0), Max{});
        const ScaledGroup<C, Operand> group(amax[0]);
        if (chunk >= chunks) return;
        if constexpr (C::code_bits < 16) store(chunk, group.codes(values), group);
        else store(chunk, values, group);
    });
}

// A matrix of codes and its scales, in global memory.
template <class C, class Operand>
struct QuantizedRows {
    using Group = ScaledGroup<C, Operand>;

    void *codes, *scales;
    int width;

    TILE_DEVICE void store(i64 row, u32 chunk,
                           const Vector<Operand, bits_of<Operand> / sizeof(Operand)>& values,
                           const Group& group) const {
        values.store(static_cast<Operand*>(codes) +
                     (row * (width / 8) + chunk) * (sizeof(values) / sizeof(Operand)));
        constexpr u32 group_chunks = C::group ? C::group / 8 : ~0u;
        if (Group::has_scales && chunk % group_chunks == 0)
            group.store_scale(static_cast<u8*>(scales) + row * Group::row_scale_bytes(width),
                              chunk / group_chunks, width);
    }
};

struct QuantizeArguments {
    const void* rows;
    void *codes, *scales;
    i64 height, width;
};

// Each C::row_threads threads of a block quantise one row.
template <class C>
TILE_DEVICE void quantize_rows(const QuantizeArguments& a, i64 block) {
    using T = typename C::T;
    const i64 row = block * (C::threads / C::row_threads) + u32(thread_id()) / C::row_threads;
    const T* from = static_cast<const T*>(a.rows) + min(row, a.height - 1) * a.width;
    const QuantizedRows<C, typename C::Operand> to{a.codes, a.scales, int(a.width)};
    quantize_row<C, typename C::Operand, C::row_threads, 4>(
        int(a.width) / 8, [&](int chunk) { return Vector<T, 8>::load(from + 8 * chunk); },
        [&](int chunk, const auto& codes, const auto& group) {
            if (row < a.height) to.store(row, chunk, codes, group);
        });
}

}  // namespace tile::moe
