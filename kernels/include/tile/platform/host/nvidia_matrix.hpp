// The instructions of platform/matrix_nvidia_ptx.hpp, as the PTX manual defines them.
//
// Asynchronous operations complete as late as the rules allow, and a copy poisons its destination when it is
// issued. So a missing wait, or a buffer that is reused too soon, gives a wrong result every time.
#pragma once

#include "tile/platform/host/widen.hpp"

namespace tile::host {

// One lane's operations that have been issued and not yet waited for.
template <class Operation>
struct InFlight {
    static constexpr u32 capacity = 512;
    struct Entry {
        Operation operation;
        u32 batch;
    } entries[capacity];
    u32 first, end, batch;
    u64 owner;

    static InFlight& own() {
        static InFlight of_lane[max_threads];
        InFlight& queue = of_lane[thread.x];
        if (queue.owner != block_serial) {
            queue.first = queue.end = 0;
            queue.owner = block_serial;
        }
        return queue;
    }

    void issue(const Operation& operation) {
        if (end - first == capacity)
            fail("more asynchronous operations in flight than the cpu device can hold");
        entries[end++ % capacity] = {operation, batch};
    }

    void wait(u32 pending) {
        while (first != end && batch - entries[first % capacity].batch > pending)
            entries[first++ % capacity].operation();
    }
};

struct Copy {
    u32* lds;
    int words;
    u32x4 chunk;

    void operator()() const {
        words == 1 ? void(*lds = chunk.word[0]) : void(*reinterpret_cast<u32x4*>(lds) = chunk);
    }
};

// The 32 bytes along K of one row of the operand that a wgmma descriptor names.
template <class T>
inline auto described_row(u64 descriptor, int row) {
    const auto field = [=](int bit) { return u32(descriptor >> bit & 0x3FFF) * 16; };
    const u32 mode = descriptor >> 62, width = mode ? 256 >> mode : 16;
    u32x4 chunks[2];
    for (u32 chunk = 0; chunk < 2; ++chunk) {
        const u32 address =
            field(0) + row / 8 * field(32) + row % 8 * width + chunk * (mode ? 16 : field(16));
        chunks[chunk] =
            *reinterpret_cast<const u32x4*>(dynamic_lds + (address ^ (address >> 3 & (width - 16))));
    }
    return widen<T>(chunks);
}

struct GroupProduct {
    void (*run)(const GroupProduct&);
    void* sums;
    u64 a, b;

    void operator()() const { run(*this); }
};

template <class T, int N, bool Add, class Sum>
inline void group_product(const GroupProduct& product) {
    Sum* sums = static_cast<Sum*>(product.sums);
    if (!Add) __builtin_memset(sums, 0, N / 2 * sizeof(Sum));
    const int row = thread.x / 32 % 4 * 16 + lane() / 4;
    const auto upper = described_row<T>(product.a, row), lower = described_row<T>(product.a, row + 8);
    for (int i = 0; i < N / 4; ++i) {
        const auto column = described_row<T>(product.b, i / 2 * 8 + lane() % 4 * 2 + i % 2);
        sums[i / 2 * 4 + i % 2] += Sum(total(products(upper, column)));
        sums[i / 2 * 4 + i % 2 + 2] += Sum(total(products(lower, column)));
    }
}

}  // namespace tile::host

namespace tile::ptx {

inline u32 lds_address(const void* lds) { return u32(static_cast<const char*>(lds) - host::dynamic_lds); }

// Lanes 8i to 8i + 7 name the rows of matrix i, and four lanes share each row.
inline u32x4 ldmatrix(const u32x4* row) {
    const u32x4* rows = host::exchange(*host::aligned(row), "ldmatrix");
    u32x4 loaded;
    for (int i = 0; i < 4; ++i) loaded.word[i] = rows[8 * i + host::lane() / 4].word[host::lane() % 4];
    return loaded;
}

// Lane 4g + t holds words t and t + 4 along K of A's rows g and g + 8, and of B's column g.
template <class T, class Sum>
[[gnu::noinline]] void mma_m16n8(Sum* d, const u32x4& a, u32 b0, u32 b1) {
    struct Fragments { host::Widened<8 / sizeof(T)> rows[2], column; };
    const auto widen = [](u32 low, u32 high) { return host::widen<T>(u32x2{low, high}); };
    const Fragments own{{widen(a.word[0], a.word[2]), widen(a.word[1], a.word[3])}, widen(b0, b1)};
    const Fragments* wave = host::exchange(own, "mma");
    const int row = host::lane() / 4, col = host::lane() % 4 * 2;
    for (int e = 0; e < 4; ++e) {
        host::Partials partials{};
        for (int t = 0; t < 4; ++t)
            partials += products(wave[4 * row + t].rows[e / 2], wave[4 * (col + e % 2) + t].column);
        d[e] += Sum(host::total(partials));
    }
}

inline u32x2 widen_e4m3(u32 word) { return bit_cast<u32x2>(narrow<fp16>(to_float(Vector<fp8, 4>{{word}}))); }

inline void fence_async_proxy() {}
inline void wgmma_fence() {}
template <class Sum> inline void pin(Sum&) {}
inline void wgmma_commit() { ++host::InFlight<host::GroupProduct>::own().batch; }

template <int Pending>
inline void wgmma_wait() {
    host::InFlight<host::GroupProduct>::own().wait(Pending);
}

template <class T, int N, bool Add, class Sum>
inline void wgmma(Sum* d, u64 a, u64 b) {
    host::InFlight<host::GroupProduct>::own().issue({host::group_product<T, N, Add, Sum>, d, a, b});
}

}  // namespace tile::ptx

namespace tile {

template <Cache>
inline void copy_async(u32x4* lds, const u32x4* global, bool valid) {
    __builtin_memset(host::aligned(lds), host::lds_poison, sizeof(u32x4));
    host::InFlight<host::Copy>::own().issue({lds->word, 4, valid ? *host::aligned(global) : u32x4{}});
}

inline void copy_word_async(u32* lds, const u32* global) {
    __builtin_memset(host::aligned(lds), host::lds_poison, sizeof(u32));
    host::InFlight<host::Copy>::own().issue({lds, 1, {{*host::aligned(global)}}});
}

inline void commit_copies() { ++host::InFlight<host::Copy>::own().batch; }

template <int Pending>
inline void wait_copies() {
    host::InFlight<host::Copy>::own().wait(Pending);
}

template <int Run>
inline void accumulate(float* address, const Vector<float, Run>& values) {
    host::aligned(reinterpret_cast<unit<4 * Run>*>(address));
    for (int i = 0; i < Run; ++i) address[i] += values[i];
}

}  // namespace tile
