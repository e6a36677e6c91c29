// Copies each row of x and finds its greatest value. The fault is an argument, so one kernel serves all.
#include "tile/tile.hpp"

using namespace tile;

struct Arguments {
    float *x, *peak, *copy, *scratch;
    i64 m, n, fault;
};

// In the order of FAULTS in peak.py.
enum {
    none,
    float_max_workspace,
    int_max_workspace,
    max_output,
    min_workspace,
    cached_result,
    skips_if_zero,
    aligned_input,
    aligned_output,
    needs_misaligned,
    unused_read,
    unused_gap_read,
    read_before,
    wrapped_read,
    null_read,
    near_write,
    far_write,
    gap_write,
    long_copy,
    workspace_overrun,
    rewrites_input,
};

template <class T>
TILE_DEVICE T* rounded_down(T* address, u64 bytes) {
    return reinterpret_cast<T*>(u64(address) / bytes * bytes);
}

TILE_DEVICE void touch(const volatile float* address) { const float unused = *address; }

template <class C>
TILE_DEVICE void find_peak(const Arguments& a) {
    if (thread_id() != 0) return;
    const i64 row = block_id(), stride = a.n + 8, end = (a.m - 1) * stride + a.n;
    float* x = (a.fault == aligned_input ? rounded_down(a.x, 32) : a.x) + row * stride;
    float* out = (a.fault == aligned_output ? rounded_down(a.peak, 8) : a.peak) + row;
    float *copy = a.copy + row * stride, *scratch = a.scratch + 2 * row;
    if (a.fault == cached_result && scratch[1] == 42) return;
    if (a.fault == skips_if_zero && bit_cast<u32>(scratch[1]) == 0) return;
    if (a.fault == needs_misaligned && u64(a.x) % 256 == 0) return;
    scratch[1] = 42;

    float peak = 0;
    for (i64 col = 0; col < a.n; ++col) {
        copy[col] = x[col];
        peak = fmax(peak, x[col]);
    }
    if (a.fault == float_max_workspace) peak = *scratch = fmax(*scratch, peak);
    if (a.fault == int_max_workspace)
        peak = *scratch = bit_cast<float>(max(bit_cast<i32>(*scratch), bit_cast<i32>(peak)));
    if (a.fault == max_output) peak = fmax(*out, peak);
    if (a.fault == min_workspace) peak = -(*scratch = fmin(*scratch, -peak));
    *out = peak;

    if (a.fault == unused_read) touch(a.x + end);
    if (a.fault == unused_gap_read) touch(a.x + a.n + 1);
    if (a.fault == read_before) touch(a.x - 1);
    if (a.fault == wrapped_read) touch(a.x + (1ll << 32));
    if (a.fault == null_read) touch(reinterpret_cast<float*>(a.n));
    if (a.fault == near_write) a.copy[end] = 1;
    if (a.fault == far_write) a.copy[end + 1100] = 1;
    if (a.fault == gap_write) a.copy[a.n] = 1;
    if (a.fault == long_copy) __builtin_memcpy(copy, x, 4 * a.n + 4);
    if (a.fault == workspace_overrun) a.scratch[2 * a.m + 1] = 1;
    if (a.fault == rewrites_input) *static_cast<volatile float*>(x) = *x;
}
