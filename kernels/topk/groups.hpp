// Finds the groups of a row that a router keeps. A group is a run of C::vectors_per_group vectors, and the
// lane's q-th vector is number q * lanes + lane of the row.
#pragma once

#include "keys.hpp"

namespace topk {

// The two greatest of some scores, none of which is NaN.
struct BestTwo {
    float first, second;

    static TILE_DEVICE BestTwo empty() { return {-infinity(), -infinity()}; }

    TILE_DEVICE BestTwo with(float score) const {
        return {fmax(first, score), fmax(second, fmin(first, score))};
    }
    TILE_DEVICE BestTwo with(BestTwo other) const {
        return {fmax(first, other.first), fmax(fmin(first, other.first), fmax(second, other.second))};
    }

    template <int Lanes>
    TILE_DEVICE BestTwo of_other_half() const {
        const auto other = [](float own) {
            return bit_cast<float>(from_other_half<Lanes>(bit_cast<u32>(own)));
        };
        return {other(first), other(second)};
    }

    // Chooses between values. NVRTC turns a choice between two objects into branches on their addresses.
    static TILE_DEVICE BestTwo either(bool condition, BestTwo yes, BestTwo no) {
        return {condition ? +yes.first : +no.first, condition ? +yes.second : +no.second};
    }
};

template <class C>
struct Groups {
    using Scores = Vector<float, C::vector>;
    static constexpr int lanes = C::lanes_per_row, issues = C::issues_per_row;
    static constexpr int count = C::column_groups, width = C::vectors_per_group;
    static_assert(count <= 32, "a group is a bit of a word");
    // The groups, padded to a power of two, are divided evenly and in order among the lanes.
    static constexpr int padded = count <= 2 ? 2 : count <= 4 ? 4 : count <= 8 ? 8 : count <= 16 ? 16 : 32;
    static constexpr int per_lane = tile::max(padded / lanes, 1);

    // Returns a bit for each group that is kept. Each lane counts the groups that beat its own.
    static TILE_DEVICE u32 kept(const Scores (&scores)[issues], int lane) {
        BestTwo best[padded];
        sweep_span<padded>([&](int g) { best[g] = own_part_of(g, scores, lane); });
        reduce_and_divide<lanes, padded>(best, lane);
        const int first_own = u32(lane) * padded / lanes;
        float own[per_lane];
        sweep_span<per_lane>([&](int j) { own[j] = score_of(best[j]); });
        int ahead[per_lane]{};
        sweep_span<count>([&](int g) {
            const int holder = lane_id() - lane + g * lanes / padded;
            const float other = bit_cast<float>(shuffle(bit_cast<u32>(own[g % per_lane]), holder));
            sweep_span<per_lane>(
                [&](int j) { ahead[j] += (other > own[j]) | ((other == own[j]) & (g < first_own + j)); });
        });
        u32 bits = 0;
        sweep_span<per_lane>([&](int j) { bits |= u32(ahead[j] < C::top_groups) << (first_own + j); });
        return reduce_lanes<lanes>(bits, [](u32 a, u32 b) { return a | b; });
    }

private:
    // The best of this lane's scores in one group. Where groups are whole issues, the tests are constants.
    static TILE_DEVICE BestTwo own_part_of(int group, const Scores (&scores)[issues], int lane) {
        const int begin = group * width, end = begin + width;
        BestTwo best = BestTwo::empty();
        sweep_span<issues>([&](int q) {
            const int first = q * lanes;
            if (group >= count || first >= end || first + lanes <= begin) return;
            BestTwo part{scores[q][0], -infinity()};
            sweep_span<C::vector - 1>([&](int i) { part = part.with(scores[q][i + 1]); });
            if (first < begin || first + lanes > end)
                part = BestTwo::either(u32(first + lane - begin) < width, part, BestTwo::empty());
            best = first <= begin ? part : best.with(part);
        });
        return best;
    }

    // Reduces each of the first Count entries over Lanes lanes, and leaves a lane's own groups at the front.
    // At each step a lane keeps half of its entries and sends the other half, which takes far fewer shuffles
    // than a reduction for each group.
    template <int Lanes, int Count>
    static TILE_DEVICE void reduce_and_divide(BestTwo (&best)[padded], int lane) {
        if constexpr (Lanes > 1) {
            constexpr int left = tile::max(Count / 2, 1);
            const bool upper = lane & Lanes / 2;
            sweep_span<left>([&](int i) {
                const BestTwo low = best[i], high = best[i + Count / 2];
                const BestTwo sent = BestTwo::either(upper, low, high);
                best[i] = BestTwo::either(upper, high, low).with(sent.template of_other_half<Lanes>());
            });
            reduce_and_divide<Lanes / 2, left>(best, lane);
        }
    }

    // +inf plus -inf is NaN, which counts as +inf as it does in a column.
    static TILE_DEVICE float score_of(BestTwo best) {
        return C::top2 ? fmin(best.first + best.second, infinity()) : best.first;
    }
};

}  // namespace topk
