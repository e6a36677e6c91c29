// Selection by sorting networks, for a small k and rows that some lanes of one wave can hold.
//
// Each lane sorts its own keys, and the lanes then merge their lists. That takes far fewer instructions than
// k rounds of arg-max. With C::prefilter it is done twice: first on one key for each vector, and then on the
// elements of the best vectors.
#pragma once

#include "router.hpp"
#include "sorted_keys.hpp"

namespace topk {

template <class C>
struct NetworkPipeline {
    using Base = Common<C>;
    using K = typename Base::K;
    using Part = typename Base::RankedPart;
    using Best = SortedKeys<typename Base::Key, C::list_size>;
    using BestVectors = SortedKeys<typename Base::VectorKey, C::list_size>;
    static constexpr int lanes = C::lanes_per_row, issues = C::issues_per_row;
    // How many entries of a list each lane takes.
    static constexpr int share = (C::list_size + lanes - 1) / lanes;

    // The best of the elements of Count vectors for each lane.
    template <int Count>
    static TILE_DEVICE Best best_of(const Part (&parts)[Count], const u32 (&vectors)[Count]) {
        auto best = Best::template of<Count * C::vector>(
            [&](int i) { return Base::key_of(parts[i / C::vector], vectors[i / C::vector], i % C::vector); });
        best.template merge_lanes<lanes>();
        return best;
    }

    static TILE_DEVICE void load(const typename Base::Row& row, int lane, typename Base::Part (&x)[issues],
                                 u32 (&vectors)[issues]) {
        sweep_span<issues>([&](int q) {
            vectors[q] = q * lanes + lane;
            x[q] = row.load(vectors[q]);
        });
    }

    static TILE_DEVICE Best select(const Arguments<C>& a, const typename Base::Row& row, int lane,
                                   SoftmaxState& softmax) {
        Part parts[issues];
        u32 vectors[issues];
        if constexpr (C::routed) {
            typename Base::Part x[issues];
            const auto bias = Router<C>::load_bias(a, lane);
            load({row.first, Router<C>::vectors(a)}, lane, x, vectors);
            pin_loads();
            softmax = Router<C>::score(a, x, bias, lane, parts);
        } else {
            load(row, lane, parts, vectors);
        }
        // Without the prefilter these keys are not used, but softmax still needs the pass.
        auto best_vectors = BestVectors::template of<issues>(
            [&](int q) { return Base::vector_key(parts[q], vectors[q], softmax); });
        if constexpr (C::prefilter) return best_in_vectors(parts, best_vectors, lane);
        else return best_of(parts, vectors);
    }

    // The lanes pass the best vectors to each other through LDS. A second read from global memory would queue
    // behind the loads of all other rows.
    static TILE_DEVICE Best best_in_vectors(const Part (&parts)[issues], BestVectors own_vectors, int lane) {
        static_assert(lanes <= C::list_size && issues * lanes >= C::list_size);
        struct alignas(16) Lds { typename Base::Ranked of[issues][C::threads][C::vector]; };
        auto& lds = shared<Lds>().of;
        sweep_span<issues>([&](int q) { parts[q].store(lds[q][thread_id()]); });
        wave_sync();
        const auto dealt = own_vectors.template deal<lanes>(lane);
        Part chosen[share];
        u32 vectors[share];
        sweep_span<share>([&](int q) {
            vectors[q] = Base::VectorKeys::col(dealt.key[q]);
            chosen[q] = Part::load(lds[vectors[q] / lanes][thread_id() - lane + vectors[q] % lanes]);
        });
        return best_of(chosen, vectors);
    }

    static TILE_DEVICE void write(const Arguments<C>& a, i64 row, int lane, const Best& best,
                                  SoftmaxState softmax) {
        typename Base::Key own[share];
        sweep_span<share>([&](int q) { own[q] = best.template for_lane<lanes>(q * lanes, lane); });
        if constexpr (C::routed) {
            Router<C>::write(a, row, lane, own, softmax);
        } else {
            if constexpr (Base::needs_softmax_state) softmax = softmax.over_lanes<lanes>();
            Base::template write_from_lanes<lanes>(a, row, lane, own, [&](int q) {
                return Activation<C>::of(K::value(own[q]), K::value(best.key[0]), softmax);
            });
        }
    }

    static TILE_DEVICE void run(const Arguments<C>& a) {
        const int lane = u32(thread_id()) % lanes;
        const i64 row = block_id() * (C::threads / lanes) + u32(thread_id()) / lanes;
        SoftmaxState softmax = SoftmaxState::empty();
        const Best best = select(a, Base::Row::of(a, min(row, a.rows - 1)), lane, softmax);
        write(a, row, lane, best, softmax);
    }
};

}  // namespace topk
