// The AMD builtins that platform/amd.hpp uses, as the ISA manuals define them.
#pragma once

namespace tile::host {

inline u32 update_dpp(u32 value, int control) {
    const u32* wave = exchange(value, "dpp");
    const int self = lane();
    if (control < 0x100) return wave[(self & ~3) | (control >> 2 * (self & 3) & 3)];  // quad_perm
    if (control == 0x141) return wave[self ^ 7];                                      // row_half_mirror
    if (control >> 4 != 0x12) fail("a DPP control that the cpu device does not know");
    return wave[(self & ~15) | ((self - control) & 15)];  // row_ror
}

inline u32 ds_swizzle(u32 value, int pattern) {
    const int keep = pattern & 31, set = pattern >> 5 & 31, flip = pattern >> 10 & 31;
    return exchange(value, "ds_swizzle")[(lane() & 32) | (((lane() & keep) | set) ^ flip)];
}

inline u32 perm(u32 high, u32 low, u32 selectors) {
    if (selectors & 0xF8F8F8F8) fail("a v_perm selector that the cpu device does not know");
    u32 result = 0;
    for (int i = 0; i < 32; i += 8)
        result |= u32((u64(high) << 32 | low) >> (selectors >> i & 7) * 8 & 0xFF) << i;
    return result;
}

// Writes one half of `old`. Like the instruction, it turns an overflow into NaN.
inline u32 cvt_pk_fp8_f32(float a, float b, u32 old, bool high) {
    const auto convert = [](float x) -> u32 {
        return (fp8_is_ocp ? fabs(x) <= 464.0f : fabs(x) < 248.0f) ? soft_fp8(x) : fp8_is_ocp ? 0x7F : 0x80;
    };
    const u32 pair = convert(a) | convert(b) << 8;
    return high ? (old & 0xFFFF) | pair << 16 : (old & 0xFFFF0000) | pair;
}

// Of the e2m1 code in the low four bits.
inline float fp4_value(u32 code) {
    constexpr float magnitudes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    return code & 8 ? -magnitudes[code & 7] : magnitudes[code & 7];
}

// Only the exponent of `scale` counts.
template <class T>
inline u32 cvt_scalef32_pk_fp4(u32 word, float scale, int byte) {
    const float factor = bit_cast<float>(bit_cast<u32>(scale) & 0x7F800000);
    return pack(T{}, fp4_value(word >> 8 * byte) * factor, fp4_value(word >> (8 * byte + 4)) * factor);
}

}  // namespace tile::host

#define __builtin_amdgcn_workitem_id_x() tile::host::thread.x
#define __builtin_amdgcn_workgroup_id_x() tile::host::block.x
#define __builtin_amdgcn_workgroup_id_y() tile::host::block.y
#define __builtin_amdgcn_workgroup_id_z() tile::host::block.z
#define __builtin_amdgcn_fence(...) void()
#define __builtin_amdgcn_sched_barrier(mask) void()
#define __builtin_amdgcn_sched_group_barrier(mask, count, id) static_cast<void>(mask)
#define __builtin_amdgcn_s_sleep(cycles) void()
#define __builtin_amdgcn_s_barrier() tile::host::yield(tile::host::Wait::barrier)
#define __builtin_amdgcn_wave_barrier() tile::host::yield(tile::host::Wait::exchange, "wave_barrier")
#define __builtin_amdgcn_ds_bpermute(address, value) \
    tile::host::exchange<tile::u32>(value, "ds_bpermute")[(address) / 4 & (tile::wave_size - 1)]
#define __builtin_amdgcn_update_dpp(old, value, control, ...) tile::host::update_dpp(value, control)
#define __builtin_amdgcn_ds_swizzle tile::host::ds_swizzle
#define __builtin_amdgcn_readfirstlane(value) tile::host::exchange<tile::u32>(value, "readfirstlane")[0]
#define __builtin_amdgcn_ballot_w64 tile::host::ballot
#define __builtin_amdgcn_ballot_w32 tile::host::ballot
#define __builtin_amdgcn_exp2f __builtin_exp2f
#define __builtin_amdgcn_rcpf(x) (1.0f / (x))
#define __builtin_amdgcn_rsqf(x) (1.0f / __builtin_sqrtf(x))
#define __builtin_amdgcn_fmed3f(x, low, high) __builtin_fminf(__builtin_fmaxf(x, low), high)
#define __builtin_amdgcn_cvt_scalef32_pk_f16_fp4 tile::host::cvt_scalef32_pk_fp4<tile::fp16>
#define __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4 tile::host::cvt_scalef32_pk_fp4<tile::bf16>
#define __builtin_amdgcn_perm tile::host::perm
#define __builtin_amdgcn_cvt_pk_fp8_f32 tile::host::cvt_pk_fp8_f32
