// AMD GPUs: gfx9 at wave64, gfx11 and gfx12 at wave32.
#pragma once

#include "tile/platform/clang.hpp"
#include "tile/platform/soft_fp8.hpp"
#if defined(TILE_HOST)
#include "tile/platform/host/amd_builtins.hpp"
#endif

namespace tile {

TILE_DEVICE int thread_id() { return __builtin_amdgcn_workitem_id_x(); }

template <int Axis = 0>
TILE_DEVICE i64 block_id() {
    if constexpr (Axis == 0) return u32(__builtin_amdgcn_workgroup_id_x());
    else if constexpr (Axis == 1) return u32(__builtin_amdgcn_workgroup_id_y());
    else return u32(__builtin_amdgcn_workgroup_id_z());
}

TILE_DEVICE void block_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

TILE_DEVICE void wave_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// Stops the scheduler from moving a prefetch down to its first use, as it would to save registers.
TILE_DEVICE void pin_loads() { __builtin_amdgcn_sched_barrier(0); }

TILE_DEVICE void pause() { __builtin_amdgcn_s_sleep(32); }

TILE_DEVICE u32 shuffle(u32 value, int lane) { return __builtin_amdgcn_ds_bpermute(lane * 4, value); }

// Uses DPP where it can, which costs only a move. The next choice is ds_swizzle, which goes through the LDS
// crossbar but needs no address.
template <int Mask>
TILE_DEVICE u32 shuffle_xor(u32 value) {
    constexpr int swap_neighbours = 0xB1, swap_pairs = 0x4E, mirror_half_row = 0x141, rotate_row_by_8 = 0x128;
    if constexpr (Mask == 1 || Mask == 2 || Mask == 7 || Mask == 8) {
        constexpr int control = Mask == 1   ? swap_neighbours
                                : Mask == 2 ? swap_pairs
                                : Mask == 7 ? mirror_half_row
                                            : rotate_row_by_8;
        return __builtin_amdgcn_update_dpp(0, int(value), control, 0xF, 0xF, true);
    } else if constexpr (Mask < 32) {
        return __builtin_amdgcn_ds_swizzle(value, Mask << 10 | 0x1F);
    } else {
        return shuffle(value, (thread_id() % wave_size) ^ Mask);
    }
}

TILE_DEVICE u32 uniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }

TILE_DEVICE u64 ballot(bool vote) {
#if TILE_AMD == 9
    return __builtin_amdgcn_ballot_w64(vote);
#else
    return __builtin_amdgcn_ballot_w32(vote);
#endif
}

inline constexpr bool has_load_counter = true, has_pair_max = false, has_wave_max = false;
template <class T> TILE_DEVICE u32 pair_max(T, u32 a, u32 b);
TILE_DEVICE u32 wave_max(u32 value);

TILE_DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
TILE_DEVICE float fast_rcp(float x) { return __builtin_amdgcn_rcpf(x); }
TILE_DEVICE float fast_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }

TILE_DEVICE u32 pack(fp8, float a, float b) {
#if TILE_FP8_HARDWARE
    // The instruction turns an overflow into NaN, so saturate first.
    a = __builtin_amdgcn_fmed3f(a, -fp8_max, fp8_max);
    b = __builtin_amdgcn_fmed3f(b, -fp8_max, fp8_max);
    return __builtin_amdgcn_cvt_pk_fp8_f32(a, b, 0, false) & 0xFFFF;
#else
    return soft_fp8(a) | soft_fp8(b) << 8;
#endif
}

template <Round Mode>
TILE_DEVICE u32 pack(i8, float a, float b) {
    if constexpr (Mode == Round::nearest) {
        a = round_to_even(a);
        b = round_to_even(b);
    }
    const int low = int(__builtin_amdgcn_fmed3f(a, -128.0f, 127.0f));
    const int high = int(__builtin_amdgcn_fmed3f(b, -128.0f, 127.0f));
    return (low & 0xFF) | (high & 0xFF) << 8;
}

template <Round Mode>
TILE_DEVICE u32 pack_in_range(fp8, float a, float b, float c, float d) {
#if TILE_FP8_HARDWARE
    return __builtin_amdgcn_cvt_pk_fp8_f32(c, d, __builtin_amdgcn_cvt_pk_fp8_f32(a, b, 0, false), true);
#else
    return pack(fp8{}, a, b) | pack(fp8{}, c, d) << 16;
#endif
}

template <Round Mode>
TILE_DEVICE u32 pack_in_range(i8, float a, float b, float c, float d) {
    const auto integer = [](float x) { return u32(int(Mode == Round::nearest ? round_to_even(x) : x)); };
    // Selectors 0 to 3 are the second operand's bytes, and 4 to 7 the first's.
    constexpr u32 low_bytes = 0x04000400, low_halves = 0x05040100;
    return __builtin_amdgcn_perm(__builtin_amdgcn_perm(integer(d), integer(c), low_bytes),
                                 __builtin_amdgcn_perm(integer(b), integer(a), low_bytes), low_halves);
}

#if !defined(TILE_HOST)

// One block of LDS for each type, so two uses that must not overlap need two types.
template <class T>
TILE_DEVICE T& shared() {
    __attribute__((shared)) static T storage;
    return storage;
}

template <class T>
TILE_DEVICE T* dynamic_shared() {
    extern __attribute__((shared)) u32x4 tile_dynamic_lds[];
    return reinterpret_cast<T*>(tile_dynamic_lds);
}

// The non-temporal builtins take clang's own vectors, not structs.
template <class Unit> struct Native { using type = Unit; };
template <> struct Native<u32x2> { using type = u32 __attribute__((ext_vector_type(2))); };
template <> struct Native<u32x4> { using type = u32 __attribute__((ext_vector_type(4))); };

template <Cache Hint, class Unit>
TILE_DEVICE Unit load_unit(const Unit* address) {
    const auto* native = reinterpret_cast<const typename Native<Unit>::type*>(address);
    if constexpr (Hint == Cache::stream) return bit_cast<Unit>(__builtin_nontemporal_load(native));
    else return bit_cast<Unit>(*native);
}

template <Cache Hint, class Unit>
TILE_DEVICE void store_unit(Unit* address, Unit value) {
    using Raw = typename Native<Unit>::type;
    Raw* native = reinterpret_cast<Raw*>(address);
    if constexpr (Hint == Cache::stream) __builtin_nontemporal_store(bit_cast<Raw>(value), native);
    else *native = bit_cast<Raw>(value);
}

#endif

}  // namespace tile
