// Copies x to y, and on the cpu device misbehaves on demand. The fault is an argument, so that one compiled
// kernel serves every test. Files in the working folder are how it and a test signal to each other.
#include "tile/tile.hpp"

using namespace tile;

struct Arguments {
    const float* x;
    float* y;
    i64 n, fault, sleep_us;
};

#if defined(TILE_HOST)
extern "C" {
void abort();
int access(const char*, int), creat(const char*, unsigned), close(int), rename(const char*, const char*);
int getpid(), dprintf(int, const char*, ...), usleep(unsigned), raise(int);
}

// A real stray access would be stopped by the check before it could fault.
constexpr int segmentation_fault = 11;

// In the order of FAULTS in faulty.py.
enum {
    none,
    wrong,
    illegal_access,
    aborts,
    endless,
    waits,
    damages_worker,
    damages_quietly,
    kills_device,
    spoils_device,
    waits_in_race,
    crashes_in_race,
    wrong_in_race,
};

// A trial is six checking launches and three samples.
constexpr int launches_in_a_trial = 9;

TILE_DEVICE bool exists(const char* name) { return access(name, 0) == 0; }

TILE_DEVICE void wait_for_go() {
    if (exists("go")) return;
    const int file = creat("draft", 0600);
    dprintf(file, "%d", getpid());
    close(file);
    rename("draft", "waiting");
    while (!exists("go")) usleep(5000);
}

// What is to be added to the result.
TILE_DEVICE float misbehave(const Arguments& a) {
    static bool damaged;
    static int launches[wrong_in_race + 1];
    const bool racing = ++launches[a.fault] > launches_in_a_trial;
    // Being the fastest gets this one into the race.
    if (a.sleep_us && a.fault != damages_quietly) usleep(a.sleep_us);
    if (a.fault == kills_device) close(creat("dead", 0600));
    if (a.fault == spoils_device) close(creat("spoilt", 0600));
    if (a.fault == aborts || exists("dead") || (racing && a.fault == crashes_in_race)) abort();
    if (a.fault == illegal_access) raise(segmentation_fault);
    while (a.fault == endless) usleep(100000);
    if (a.fault == waits || (racing && a.fault == waits_in_race)) wait_for_go();
    damaged |= a.fault == damages_worker || a.fault == damages_quietly;
    if (a.fault == damages_quietly) return 0;
    return damaged || exists("spoilt") || a.fault == wrong || (racing && a.fault == wrong_in_race);
}
#else
TILE_DEVICE float misbehave(const Arguments&) { return 0; }
#endif

template <class C>
TILE_DEVICE void faulty(const Arguments& a) {
    static_assert(C::variant >= 0, "this config does not compile");
    if (thread_id() != 0) return;
    const float error = misbehave(a);
    for (i64 i = 0; i < a.n; ++i) a.y[i] = a.x[i] + error;
}
