// fp32 to e4m3 for chips with no instruction for it.
#pragma once

namespace tile {

// Saturates, and rounds to nearest even.
TILE_DEVICE u32 soft_fp8(float value) {
    constexpr int bias = fp8_is_ocp ? 7 : 8;
    const float magnitude = fmin(fabs(value), fp8_max);
    const u32 bits = bit_cast<u32>(magnitude);
    const u32 normal = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - bias) << 3);
    const u32 subnormal = u32(round_to_even(magnitude * float(1 << (bias + 2))));
    const u32 code = magnitude < 1.0f / float(1 << (bias - 1)) ? subnormal : normal;
    // FNUZ has no negative zero: that code is its NaN.
    const bool negative = bit_cast<i32>(value) < 0 && (fp8_is_ocp || code != 0);
    return code | (negative ? 0x80 : 0);
}

}  // namespace tile
