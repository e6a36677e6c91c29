// The kernels that check and time other kernels. They also replace the runtime's memset and copy.
#include "tile/tile.hpp"

using namespace tile;

// A tensor's layout in its allocation, counted in units: a guard band, `rows` rows of `cols` that lie
// `stride` apart, and another guard band. Each block of a launch handles `span` units.
struct Extent {
    i64 guard, rows, cols, stride, span;

    TILE_DEVICE i64 body() const { return (rows - 1) * stride + cols; }
};

// Calls inside(position, index) for each unit of the tensor, with its index in a pattern of `period`
// units that starts at `phase` and repeats, and outside(position) for each unit of a gap or guard band.
// It divides once a thread, since a 64-bit division costs more than the memory access.
template <int Threads, class Inside, class Outside>
TILE_DEVICE void walk(const Extent& extent, i64 period, i64 phase, Inside inside, Outside outside) {
    if (block_id() == 0)
        for (i64 i = thread_id(); i < extent.guard; i += Threads) {
            outside(i);
            outside(extent.guard + extent.body() + i);
        }
    const i64 end = min((block_id() + 1) * extent.span, extent.body());
    i64 at = block_id() * extent.span + thread_id();
    if (at >= end) return;
    const i64 row = at / extent.stride;
    i64 col = at - row * extent.stride, index = (phase + row * extent.cols + col) % period;
    const i64 gap = extent.stride - extent.cols;
    for (; at < end; at += Threads) {
        if (col < extent.cols) inside(extent.guard + at, index);
        else outside(extent.guard + at);
        col += Threads;
        index += Threads;
        if (col >= extent.stride) {
            index -= col / extent.stride * gap;
            col %= extent.stride;
        }
        if (index >= period || index < 0) index = (index % period + period) % period;
    }
}

template <class Unit>
TILE_DEVICE Unit repeated(i64 byte) {
    const u32 word = u32(byte) * 0x01010101u;
    if constexpr (sizeof(Unit) == 16) return {{word, word, word, word}};
    else return Unit(u64(word) << 32 | word);
}

template <int Bytes>
using Bits = select<Bytes == 8, u64, unit<Bytes>>;

template <class Unit>
struct FillArguments {
    Unit* allocation;
    const Unit* pattern;
    i64 guard, rows, cols, stride, span, period, guard_byte;
    // The distance between copies of the tensor. Each copy continues the pattern where the last one stopped.
    i64 pitch;
};

template <class C>
TILE_DEVICE void fill(const FillArguments<Bits<C::unit_bytes>>& a) {
    auto* copy = a.allocation + block_id<1>() * a.pitch;
    walk<C::threads>(
        {a.guard, a.rows, a.cols, a.stride, a.span}, a.period, block_id<1>() * a.rows * a.cols,
        [&](i64 at, i64 index) { copy[at] = a.pattern[index]; },
        [&](i64 at) { copy[at] = repeated<Bits<C::unit_bytes>>(a.guard_byte); });
}

template <class Unit>
struct CompareArguments {
    const Unit *allocation, *low, *high;
    u64* verdict;  // the number of wrong elements, then the complement of the first one's position
    i64 guard, rows, cols, stride, span, period, guard_byte;
    i64 largest;   // the bits of the greatest magnitude that is not NaN; 0 for integers
    i64 lone_nan;  // FNUZ's only NaN, which sits where -0 would; otherwise -1
    i64 is_signed;
    i64 is_packed;  // each byte holds two values, and the other fields describe one of them
};

// Compares numbers of any format by their bits.
template <class Element>
struct Format {
    Element sign;  // the sign's bit, or 0 if there is none
    i64 largest, lone_nan;
    bool is_packed;

    TILE_DEVICE bool is_nan(Element bits) const {
        return largest && (i64(bits & ~sign) > largest || i64(bits) == lone_nan);
    }

    TILE_DEVICE i64 order(Element bits) const {
        const i64 magnitude = i64(bits & Element(~sign));
        return !(bits & sign) ? magnitude : largest ? -magnitude : i64(u64(magnitude) - sign);
    }

    // A NaN lower bound requires NaN, and low > high accepts any value.
    TILE_DEVICE bool within(Element value, Element low, Element high) const {
        if (is_nan(low)) return is_nan(value);
        if (order(low) > order(high)) return true;
        return !is_nan(value) && order(low) <= order(value) && order(value) <= order(high);
    }

    TILE_DEVICE bool accepts(Element value, Element low, Element high) const {
        if (sizeof(Element) > 1 || !is_packed) return within(value, low, high);
        return within(value & 15, low & 15, high & 15) && within(value >> 4, low >> 4, high >> 4);
    }
};

template <class Unit>
TILE_DEVICE bool equal(const Unit& a, const Unit& b) {
    if constexpr (sizeof(Unit) < 16) return a == b;
    else
        return !((a.word[0] ^ b.word[0]) | (a.word[1] ^ b.word[1]) | (a.word[2] ^ b.word[2]) |
                 (a.word[3] ^ b.word[3]));
}

template <class C>
TILE_DEVICE void compare(const CompareArguments<Bits<C::unit_bytes>>& a) {
    using Unit = Bits<C::unit_bytes>;
    using Element = Bits<C::element_bytes>;
    constexpr int count = C::unit_bytes / C::element_bytes;
    struct Elements { Element at[count]; };
    const int value_bits = a.is_packed ? 4 : 8 * C::element_bytes;
    const auto sign = Element(u64(a.is_signed) << (value_bits - 1));
    const Format<Element> format{sign, a.largest, a.lone_nan, a.is_packed != 0};
    u64 wrong = 0, first = 0;
    const auto judge = [&](i64 at, Unit low, const Unit* high) {
        const Unit found = a.allocation[at];
        if (equal(found, low)) return;
        const auto values = bit_cast<Elements>(found), lows = bit_cast<Elements>(low);
        const auto highs = bit_cast<Elements>(high ? *high : low);
        TILE_UNROLL
        for (int i = 0; i < count; ++i) {
            if (values.at[i] == lows.at[i] || (high && format.accepts(values.at[i], lows.at[i], highs.at[i])))
                continue;
            ++wrong;
            first = max(first, ~u64(at * count + i));
        }
    };
    walk<C::threads>(
        {a.guard, a.rows, a.cols, a.stride, a.span}, a.period, 0,
        [&](i64 at, i64 index) { judge(at, a.low[index], a.high + index); },
        [&](i64 at) { judge(at, repeated<Unit>(a.guard_byte), nullptr); });
    if (wrong) {
        atomic_add(a.verdict, wrong);
        atomic_max(a.verdict + 1, first);
    }
}

struct StreamArguments {
    const u32* source;
    u32* destination;
    i64 words;
};

template <class C>
using Stream = Distribution<1, C::threads, 1, C::repeats, 4>;

template <class C, class T>
TILE_DEVICE auto stream_window(T* words, i64 count) {
    constexpr i64 share = Stream<C>::block_n;
    return row_window<Stream<C>>(words + block_id() * share, min(share, count - block_id() * share));
}

// Empties the last-level cache by reading: writing would leave dirty lines for the timed kernel to flush.
template <class C>
TILE_DEVICE void evict(const StreamArguments& a) {
    const auto words = stream_window<C>(a.source, a.words).load();
    u32 sum = 0;
    sweep(words, [&](Index i) { sum += words[i]; });
    // A store that the compiler cannot rule out keeps the loads alive.
    if (sum == 0x9E3779B9) *a.destination = sum;
}

template <class C>
TILE_DEVICE void copy(const StreamArguments& a) {
    stream_window<C>(a.destination, a.words).store(stream_window<C>(a.source, a.words).load());
}

struct GateArguments {
    // In host memory. The host sets flags[0] to open the gate, and the gate sets flags[1] if it times out.
    volatile u32* flags;
    i64 polls;
};

// Blocks a stream until the host has queued all the launches of a sample.
template <class C>
TILE_DEVICE void gate(const GateArguments& a) {
    if (thread_id() != 0) return;
    for (i64 poll = 0; !a.flags[0]; ++poll) {
        if (poll == a.polls) {
            a.flags[1] = 1;
            return;
        }
        pause();
    }
}
