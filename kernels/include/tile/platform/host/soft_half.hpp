// 16-bit float conversions, under the names by which the compiler calls them: we link no runtime library.
#pragma once

extern "C" {

[[gnu::used]] inline float __extendhfsf2(_Float16 half) {
    using namespace tile;
    const u32 bits = bit_cast<u16>(half), shifted = (bits & 0x7FFF) << 13;
    const u32 magnitude = (bits & 0x7C00) == 0x7C00 ? shifted | 0x7F800000
                          : (bits & 0x7C00) == 0    ? bit_cast<u32>(float(bits & 0x3FF) * 0x1p-24f)
                                                    : shifted + (112u << 23);
    return bit_cast<float>(magnitude | (bits & 0x8000) << 16);
}

[[gnu::used]] inline _Float16 __truncsfhf2(float value) {
    using namespace tile;
    const float magnitude = __builtin_fabsf(value);
    const u32 bits = bit_cast<u32>(magnitude);
    // Adding 0.5 makes the unit in the last place 2^-24, so the addition itself rounds a subnormal.
    const u32 code = value != value          ? 0x7E00
                     : magnitude >= 65520.0f ? 0x7C00
                     : magnitude < 0x1p-14f  ? bit_cast<u32>(magnitude + 0.5f) - bit_cast<u32>(0.5f)
                                             : ((bits + 0xFFF + (bits >> 13 & 1)) >> 13) - (112 << 10);
    return bit_cast<_Float16>(u16(code | (bit_cast<u32>(value) >> 16 & 0x8000)));
}

// Declared as returning float, since a __bf16 is returned in the low bits of a float's register. Converting
// to __bf16 here would call this function recursively.
inline float tile_narrow_to_bf16(float value) asm("__truncsfbf2");
[[gnu::used]] inline float tile_narrow_to_bf16(float value) {
    using namespace tile;
    const u32 bits = bit_cast<u32>(value);
    return bit_cast<float>(value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}
}
