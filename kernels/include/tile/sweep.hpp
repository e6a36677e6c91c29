// Unrolled loops over the elements that one thread holds.
//
// UnpackM and UnpackN pass the body that many neighbouring elements at once, row by row, so that it can
// combine them in one instruction. They do not change which thread holds an element.
#pragma once

#include "tile/distribution.hpp"

namespace tile {

// Calls body(first, first + 1, ...) with Count values in all, each made by `make`.
template <int Count, class Body, class Make, class... Made>
TILE_DEVICE void call_unpacked(Body& body, const Make& make, Made... made) {
    if constexpr (sizeof...(Made) == Count) body(made...);
    else call_unpacked<Count>(body, make, made..., make(int(sizeof...(Made))));
}

// A sweep that has not run yet. Issue its accesses one at a time to put other work between them.
template <class D, int UnpackM, int UnpackN, class Body>
struct Sweeper {
    static_assert(D::rows % UnpackM == 0 && D::cols % UnpackN == 0,
                  "unpacks must divide a thread's elements");
    static constexpr int across = D::cols / UnpackN;
    static constexpr int accesses = D::rows / UnpackM * across;

    Body body;

    TILE_DEVICE void issue(int access) {
        const int row = access / across * UnpackM, col = access % across * UnpackN;
        call_unpacked<UnpackM * UnpackN>(body,
                                         [=](int i) { return Index{row + i / UnpackN, col + i % UnpackN}; });
    }
};

template <int UnpackM = 1, int UnpackN = 1, class T, class D, class Body>
TILE_DEVICE Sweeper<D, UnpackM, UnpackN, Body> sweeper(const Tile<T, D>&, Body body) {
    return {body};
}

// Calls body(Index...) for all of this thread's elements.
template <int UnpackM = 1, int UnpackN = 1, class T, class D, class Body>
TILE_DEVICE void sweep(const Tile<T, D>& over, Body body) {
    auto steps = sweeper<UnpackM, UnpackN>(over, body);
    TILE_UNROLL
    for (int access = 0; access < steps.accesses; ++access) steps.issue(access);
}

// Calls body(int...) over one span of a tile, such as D::rows, D::cols or D::repeat_n.
template <int Span, int Unpack = 1, class Body>
TILE_DEVICE void sweep_span(Body body) {
    static_assert(Span % Unpack == 0, "unpacks must divide the span");
    TILE_UNROLL
    for (int first = 0; first < Span; first += Unpack)
        call_unpacked<Unpack>(body, [=](int i) { return first + i; });
}

// The fp32 tile whose elements are body(Index).
template <class T, class D, class Body>
TILE_DEVICE Tile<float, D> transform(const Tile<T, D>& over, Body body) {
    Tile<float, D> result;
    sweep(over, [&](Index i) { result.set(i, body(i)); });
    return result;
}

}  // namespace tile
