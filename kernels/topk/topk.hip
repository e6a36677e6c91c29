// The k greatest of each row, in the order of a stable descending sort. Every pipeline selects on the keys
// of the input, and applies the activation to the winners alone, unless a bias or groups change the order
// (router.hpp).
#include "filter.hpp"
#include "network.hpp"
#include "streaming.hpp"

template <class C>
TILE_DEVICE void topk_wave(const topk::Arguments<C>& a) {
    topk::WavePipeline<C>::run(a);
}

template <class C>
TILE_DEVICE void topk_network(const topk::Arguments<C>& a) {
    topk::NetworkPipeline<C>::run(a);
}

template <class C>
TILE_DEVICE void topk_block(const topk::Arguments<C>& a) {
    topk::BlockPipeline<C>::run(a);
}

template <class C>
TILE_DEVICE void topk_filter(const topk::Arguments<C>& a) {
    topk::FilterPipeline<C>::whole_row(a);
}

template <class C>
TILE_DEVICE void topk_split_scan(const topk::Arguments<C>& a) {
    topk::FilterPipeline<C>::split_scan(a);
}

template <class C>
TILE_DEVICE void topk_split_select(const topk::Arguments<C>& a) {
    topk::FilterPipeline<C>::split_select(a);
}
