// Widens one word for each thread, and stores the values in the order of their codes.
#include "tile/mma.hpp"

using namespace tile;

struct Arguments {
    const u32 *words, *scales;
    float* values;
};

template <class C>
TILE_DEVICE void widen_words(const Arguments& a) {
    using Format = typename C::Weights;
    const i64 own = block_id() * C::threads + thread_id();
    const auto wide = Format::widen(a.words[own], a.scales[own]);
    sweep_span<Format::per_word>(
        [&](int i) { a.values[own * Format::per_word + Format::place(i)] = to_float(wide[i]); });
}
