// Runs one block with a fiber for each lane.
//
// Each wave runs alone up to the next barrier, and each lane alone up to the next cross-lane operation. So a
// missing barrier always fails in forward or in reverse order, where a GPU would fail only now and then.
#pragma once

#include "tile/platform/host/fiber.hpp"

namespace tile::host {

inline constexpr int max_threads = 1024;
inline constexpr int exchange_bytes = 256;

enum class Wait { exchange, barrier, end };

struct Lane {
    Context context;
    Wait wait;
    const char* operation;
};

struct Dim3 { u32 x, y, z; };

inline Lane lanes[max_threads];
inline Context scheduler;
inline Dim3 thread, block;
inline u64 block_serial;
inline const char* fault;
// Rounds alternate between two buffers, so that a lane may write again while others still read the last
// round.
alignas(64) inline char mailboxes[2][wave_size * exchange_bytes];
inline int round;

inline int lane() { return thread.x % wave_size; }

inline void yield(Wait wait, const char* operation = nullptr) {
    Lane& self = lanes[thread.x];
    self.wait = wait;
    self.operation = operation;
    switch_context(&self.context, &scheduler);
}

// Ends the launch, as a GPU's trap would.
[[noreturn, gnu::cold, gnu::noinline]] inline void fail(const char* reason) {
    fault = reason;
    yield(Wait::end);
    __builtin_trap();
}

// Posts this lane's value, and returns the whole wave's, valid until its next cross-lane operation.
template <class T>
inline const T* exchange(const T& value, const char* operation) {
    static_assert(sizeof(T) <= exchange_bytes);
    T* posted = reinterpret_cast<T*>(mailboxes[round]);
    posted[lane()] = value;
    yield(Wait::exchange, operation);
    return posted;
}

inline u64 ballot(bool vote) {
    const bool* votes = exchange(vote, "ballot");
    u64 mask = 0;
    for (int i = 0; i < wave_size; ++i) mask |= u64(votes[i]) << i;
    return mask;
}

inline constexpr const char* barrier_missed = "some lanes never reach a barrier that others wait at";

TILE_UNCHECKED inline Wait run_wave(int wave, bool reverse) {
    Lane* first = lanes + wave * wave_size;
    for (;; round ^= 1) {
        for (int step = 0; step < wave_size && !fault; ++step) {
            thread.x = wave * wave_size + (reverse ? wave_size - 1 - step : step);
            switch_context(&scheduler, &lanes[thread.x].context);
        }
        for (int i = 1; i < wave_size && !fault; ++i) {
            if (first[i].wait == first->wait && first[i].operation == first->operation) continue;
            const bool barrier = first[i].wait == Wait::barrier || first->wait == Wait::barrier;
            fault = barrier ? barrier_missed : "only some lanes of a wave reach a cross-lane operation";
        }
        if (fault || first->wait != Wait::exchange) return first->wait;
    }
}

TILE_UNCHECKED inline void run_block(int waves, bool reverse) {
    ++block_serial;
    for (int ended = 0; !ended && !fault;) {
        for (int step = 0; step < waves && !fault; ++step)
            ended += run_wave(reverse ? waves - 1 - step : step, reverse) == Wait::end;
        if (ended && ended < waves && !fault) fault = barrier_missed;
    }
}

}  // namespace tile::host
