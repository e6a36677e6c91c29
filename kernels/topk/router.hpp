// Routing with a bias or groups, for the pipelines that hold a row in some lanes of one wave.
//
// The order is then no longer that of x. Each element is activated and biased in registers, and the pipeline
// selects on those fp32 scores. A score does not give its element back, so the k winners are read again.
#pragma once

#include "groups.hpp"
#include "row.hpp"

namespace topk {

template <class C>
struct Router {
    using Base = Common<C>;
    using Part = typename Base::Part;
    using Scores = Vector<float, C::vector>;
    static constexpr int lanes = C::lanes_per_row, issues = C::issues_per_row;

    struct Bias { Scores part[issues]; };

    // The vectors of a row. Groups make that a constant, which saves the tests for padding.
    static TILE_DEVICE u32 vectors(const Arguments<C>& a) {
        if constexpr (C::column_groups > 1) return C::column_groups * C::vectors_per_group;
        else return u32(a.cols) / C::vector;
    }

    // Call it before anything waits for x, so that the two are fetched together.
    static TILE_DEVICE Bias load_bias(const Arguments<C>& a, int lane) {
        Bias bias{};
        if constexpr (C::biased) {
            const u32 last = vectors(a) - 1;
            sweep_span<issues>([&](int q) {
                bias.part[q] = Scores::load(a.bias + min<u32>(q * lanes + lane, last) * C::vector);
            });
        }
        return bias;
    }

    // Fills `scores`, with -inf for padding and for the groups that are left out, and +inf for NaN. Returns
    // the softmax state of the whole row.
    static TILE_DEVICE SoftmaxState score(const Arguments<C>& a, const Part (&x)[issues], const Bias& bias,
                                          int lane, Scores (&scores)[issues]) {
        const SoftmaxState softmax = activate(x, scores);
        if constexpr (C::biased) update(scores, [&](int q, int i) { return scores[q][i] + bias.part[q][i]; });
        u32 kept = 0;
        if constexpr (C::column_groups > 1) {
            update(scores, [&](int q, int i) { return fmin(scores[q][i], infinity()); });
            kept = Groups<C>::kept(scores, lane);
        }
        update(scores, [&](int q, int i) {
            const u32 vector = q * lanes + lane;
            bool eligible = vector < vectors(a);
            if constexpr (C::column_groups > 1) eligible &= kept >> (vector / C::vectors_per_group % 32) & 1;
            return fmin(scores[q][i], eligible ? infinity() : -infinity());
        });
        return softmax;
    }

    // Writes a row whose winner number q * lanes + lane has the key own[q].
    template <int Share>
    static TILE_DEVICE void write(const Arguments<C>& a, i64 row, int lane, const u64 (&own)[Share],
                                  SoftmaxState softmax) {
        const auto* elements = Base::Row::of(a, min(row, a.rows - 1)).first;
        float x[Share], greatest = -infinity();
        sweep_span<Share>([&](int q) {
            const bool wanted = q * lanes + lane < int(a.k);
            x[q] = to_float(elements[wanted ? Base::K::col(own[q]) : 0]);
            greatest = fmax(greatest, wanted ? x[q] : -infinity());
        });
        if constexpr (Activation<C>::needs_row_max) greatest = reduce_lanes<lanes>(greatest, Max{});
        // Renormalising cancels the denominator of softmax, but must not hide that it is NaN.
        if (C::softmax && softmax.sum != softmax.sum) greatest = quiet_nan();
        Base::template write_from_lanes<lanes>(
            a, row, lane, own, [&](int q) { return Activation<C>::of(x[q], greatest, softmax); });
    }

private:
    template <class Element>
    static TILE_DEVICE void update(Scores (&scores)[issues], Element element) {
        sweep_span<issues>([&](int q) {
            sweep_span<C::vector>([&](int i) { scores[q].word[i] = bit_cast<u32>(element(q, i)); });
        });
    }

    static TILE_DEVICE SoftmaxState activate(const Part (&x)[issues], Scores (&scores)[issues]) {
        SoftmaxState row = SoftmaxState::empty();
        if constexpr (C::softmax) {
            sweep_span<issues * C::vector>(
                [&](int c) { row.maximum = fmax(row.maximum, to_float(x[c / C::vector][c % C::vector])); });
            row.maximum = reduce_lanes<lanes>(row.maximum, Max{});
            update(scores, [&](int q, int i) { return exp(to_float(x[q][i]) - row.maximum); });
            sweep_span<issues * C::vector>([&](int c) { row.sum += scores[c / C::vector][c % C::vector]; });
            row.sum = reduce_lanes<lanes>(row.sum, Sum{});
            const float reciprocal = fast_rcp(row.sum);
            update(scores, [&](int q, int i) { return scores[q][i] * reciprocal; });
        } else {
            update(scores, [&](int q, int i) { return Activation<C>::of_element(to_float(x[q][i])); });
        }
        return row;
    }
};

}  // namespace topk
