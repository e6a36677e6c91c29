// The instructions behind platform/matrix_nvidia.hpp, which the host has to replace.
#pragma once

namespace tile::ptx {

TILE_DEVICE u32 lds_address(const void* lds) { return u32(__cvta_generic_to_shared(lds)); }

TILE_DEVICE u32x4 ldmatrix(const u32x4* row) {
    u32x4 loaded;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.word[0]), "=r"(loaded.word[1]), "=r"(loaded.word[2]), "=r"(loaded.word[3])
                 : "r"(lds_address(row))
                 : "memory");
    return loaded;
}

#define TILE_MMA(shape, types, sum)                                        \
    asm("mma.sync.aligned." shape ".row.col." types                        \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                       \
        : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b0), "r"(b1))

// Multiplies 32 bytes of K.
template <class T, class Sum>
TILE_DEVICE void mma_m16n8(Sum* d, const u32x4& a, u32 b0, u32 b1) {
    if constexpr (same<T, fp16>) TILE_MMA("m16n8k16", "f32.f16.f16.f32", "+f");
    else if constexpr (same<T, bf16>) TILE_MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
    else if constexpr (same<T, fp8>) TILE_MMA("m16n8k32", "f32.e4m3.e4m3.f32", "+f");
    else TILE_MMA("m16n8k32", "s32.s8.s8.s32", "+r");
}

// Four e4m3 values as fp16, in the same order.
TILE_DEVICE u32x2 widen_e4m3(u32 word) {
    u32x2 wide;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;\n"
        "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
        : "=r"(wide.word[0]), "=r"(wide.word[1])
        : "r"(word));
    return wide;
}

TILE_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
TILE_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TILE_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
TILE_DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
TILE_DEVICE void pin(i32& value) { asm volatile("" : "+r"(value)::"memory"); }

template <int Pending>
TILE_DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The descriptors are listed as outputs so that they are operands 0 and 1 at every width.
#define TILE_NAMES_16 "%2, %3, %4, %5, %6, %7, %8, %9"
#define TILE_NAMES_32 TILE_NAMES_16 ", %10, %11, %12, %13, %14, %15, %16, %17"
#define TILE_NAMES_48 TILE_NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25"
#define TILE_NAMES_64 TILE_NAMES_48 ", %26, %27, %28, %29, %30, %31, %32, %33"
#define TILE_NAMES_80 TILE_NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41"
#define TILE_NAMES_96 TILE_NAMES_80 ", %42, %43, %44, %45, %46, %47, %48, %49"
#define TILE_NAMES_112 TILE_NAMES_96 ", %50, %51, %52, %53, %54, %55, %56, %57"
#define TILE_NAMES_128 TILE_NAMES_112 ", %58, %59, %60, %61, %62, %63, %64, %65"
#define TILE_NAMES_144 TILE_NAMES_128 ", %66, %67, %68, %69, %70, %71, %72, %73"
#define TILE_NAMES_160 TILE_NAMES_144 ", %74, %75, %76, %77, %78, %79, %80, %81"
#define TILE_NAMES_176 TILE_NAMES_160 ", %82, %83, %84, %85, %86, %87, %88, %89"
#define TILE_NAMES_192 TILE_NAMES_176 ", %90, %91, %92, %93, %94, %95, %96, %97"
#define TILE_NAMES_208 TILE_NAMES_192 ", %98, %99, %100, %101, %102, %103, %104, %105"
#define TILE_NAMES_224 TILE_NAMES_208 ", %106, %107, %108, %109, %110, %111, %112, %113"
#define TILE_NAMES_240 TILE_NAMES_224 ", %114, %115, %116, %117, %118, %119, %120, %121"
#define TILE_NAMES_256 TILE_NAMES_240 ", %122, %123, %124, %125, %126, %127, %128, %129"
#define TILE_FOUR(sum, i) sum(d[i]), sum(d[i + 1]), sum(d[i + 2]), sum(d[i + 3])
#define TILE_EIGHT(sum, i) TILE_FOUR(sum, i), TILE_FOUR(sum, i + 4)
#define TILE_SUMS_16(sum) TILE_EIGHT(sum, 0)
#define TILE_SUMS_32(sum) TILE_SUMS_16(sum), TILE_EIGHT(sum, 8)
#define TILE_SUMS_48(sum) TILE_SUMS_32(sum), TILE_EIGHT(sum, 16)
#define TILE_SUMS_64(sum) TILE_SUMS_48(sum), TILE_EIGHT(sum, 24)
#define TILE_SUMS_80(sum) TILE_SUMS_64(sum), TILE_EIGHT(sum, 32)
#define TILE_SUMS_96(sum) TILE_SUMS_80(sum), TILE_EIGHT(sum, 40)
#define TILE_SUMS_112(sum) TILE_SUMS_96(sum), TILE_EIGHT(sum, 48)
#define TILE_SUMS_128(sum) TILE_SUMS_112(sum), TILE_EIGHT(sum, 56)
#define TILE_SUMS_144(sum) TILE_SUMS_128(sum), TILE_EIGHT(sum, 64)
#define TILE_SUMS_160(sum) TILE_SUMS_144(sum), TILE_EIGHT(sum, 72)
#define TILE_SUMS_176(sum) TILE_SUMS_160(sum), TILE_EIGHT(sum, 80)
#define TILE_SUMS_192(sum) TILE_SUMS_176(sum), TILE_EIGHT(sum, 88)
#define TILE_SUMS_208(sum) TILE_SUMS_192(sum), TILE_EIGHT(sum, 96)
#define TILE_SUMS_224(sum) TILE_SUMS_208(sum), TILE_EIGHT(sum, 104)
#define TILE_SUMS_240(sum) TILE_SUMS_224(sum), TILE_EIGHT(sum, 112)
#define TILE_SUMS_256(sum) TILE_SUMS_240(sum), TILE_EIGHT(sum, 120)
// The modifiers say whether to add to the sums, and where the type allows it, to neither negate nor
// transpose.
#define TILE_WGMMA_OF(n, depth_and_types, modifiers, sum)                                   \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n depth_and_types " {" TILE_NAMES_##n \
                 "}, %0, %1, " modifiers ";"                                                \
                 : "+l"(a), "+l"(b), TILE_SUMS_##n(sum))
#define TILE_WGMMA(n)                                                                                  \
    if constexpr (N == n && same<T, fp16>) TILE_WGMMA_OF(n, "k16.f32.f16.f16", "1, 1, 1, 0, 0", "+f"); \
    else if constexpr (N == n && same<T, bf16>)                                                        \
        TILE_WGMMA_OF(n, "k16.f32.bf16.bf16", "1, 1, 1, 0, 0", "+f");                                  \
    else if constexpr (N == n && !Add) TILE_WGMMA_OF(n, "k32.f32.e4m3.e4m3", "0, 1, 1", "+f");         \
    else if constexpr (N == n && same<T, fp8>) TILE_WGMMA_OF(n, "k32.f32.e4m3.e4m3", "1, 1, 1", "+f"); \
    else if constexpr (N == n) TILE_WGMMA_OF(n, "k32.s32.s8.s8", "1", "+r")

template <class T, int N, bool Add, class Sum>
TILE_DEVICE void wgmma(Sum* d, u64 a, u64 b) {
    static_assert(N % 16 == 0 && N <= 256 && (Add || same<T, fp8>));
    TILE_WGMMA(16);
    TILE_WGMMA(32);
    TILE_WGMMA(48);
    TILE_WGMMA(64);
    TILE_WGMMA(80);
    TILE_WGMMA(96);
    TILE_WGMMA(112);
    TILE_WGMMA(128);
    TILE_WGMMA(144);
    TILE_WGMMA(160);
    TILE_WGMMA(176);
    TILE_WGMMA(192);
    TILE_WGMMA(208);
    TILE_WGMMA(224);
    TILE_WGMMA(240);
    TILE_WGMMA(256);
}

}  // namespace tile::ptx

namespace tile {

// A chunk that is not `valid` becomes zeros, and `global` is not read.
template <Cache Hint>
TILE_DEVICE void copy_async(u32x4* lds, const u32x4* global, bool valid) {
    if constexpr (Hint == Cache::stream) {
        u64 policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;\n"
                     "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, absent, %3; }"
                     :
                     : "r"(ptx::lds_address(lds)), "l"(global), "r"(u32(valid)), "l"(policy)
                     : "memory");
    } else {
        asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;\n"
                     "cp.async.cg.shared.global [%0], [%1], 16, absent; }"
                     :
                     : "r"(ptx::lds_address(lds)), "l"(global), "r"(u32(valid))
                     : "memory");
    }
}

TILE_DEVICE void copy_word_async(u32* lds, const u32* global) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(ptx::lds_address(lds)), "l"(global)
                 : "memory");
}

TILE_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until all but this thread's last Pending commits have arrived.
template <int Pending>
TILE_DEVICE void wait_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

template <int Run>
TILE_DEVICE void accumulate(float* address, const Vector<float, Run>& values) {
    static_assert(Run == 2);
#if TILE_NVIDIA >= 90
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(values[0]), "f"(values[1]));
#else
    atomic_add(address, values[0]);
    atomic_add(address + 1, values[1]);
#endif
}

}  // namespace tile
