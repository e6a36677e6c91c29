// No compiler finishes this: it includes itself twice at each of 60 levels, and counts for a while in each.
static_assert([] {
    int count = 0;
    while (count < 100000) ++count;
    return count > 0;
}());

#if __INCLUDE_LEVEL__ < 60
#include "hangs.hip"
#include "hangs.hip"
#endif
