// Shuffles and votes, in HIP's forms and the `_sync` ones. The cpu device tells them apart by `line`.
#pragma once

namespace cktune {

template <Shuffle Kind, class T>
CKTUNE_INLINE T shuffle(u64 mask, T value, int by, int width, int line) {
    u32 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
    for (u32& word : words) word = shuffle_word<Kind>(mask, word, by, width, line);
    memcpy(&value, words, sizeof(T));
    return value;
}

}  // namespace cktune

#define CKTUNE_SHUFFLE(name, name_with_mask, kind)                                          \
    template <class T>                                                                      \
    CKTUNE_INLINE T name(T value, int by, int width = warpSize, int line = CKTUNE_LINE) {   \
        return cktune::shuffle<cktune::Shuffle::kind>(~0ull, value, by, width, line);       \
    }                                                                                       \
    template <class T>                                                                      \
    CKTUNE_INLINE T name_with_mask(cktune::u64 mask, T value, int by, int width = warpSize, \
                                   int line = CKTUNE_LINE) {                                \
        return cktune::shuffle<cktune::Shuffle::kind>(mask, value, by, width, line);        \
    }
CKTUNE_SHUFFLE(__shfl, __shfl_sync, index)
CKTUNE_SHUFFLE(__shfl_up, __shfl_up_sync, up)
CKTUNE_SHUFFLE(__shfl_down, __shfl_down_sync, down)
CKTUNE_SHUFFLE(__shfl_xor, __shfl_xor_sync, butterfly)
#undef CKTUNE_SHUFFLE

CKTUNE_INLINE cktune::u64 __ballot_sync(cktune::u64 mask, int vote, int line = CKTUNE_LINE) {
    return cktune::ballot(mask, vote, line);
}
CKTUNE_INLINE int __any_sync(cktune::u64 mask, int vote, int line = CKTUNE_LINE) {
    return cktune::ballot(mask, vote, line) != 0;
}
CKTUNE_INLINE int __all_sync(cktune::u64 mask, int vote, int line = CKTUNE_LINE) {
    return cktune::ballot(mask, !vote, line) == 0;
}
CKTUNE_INLINE cktune::u64 __ballot(int vote, int line = CKTUNE_LINE) {
    return __ballot_sync(~0ull, vote, line);
}
CKTUNE_INLINE int __any(int vote, int line = CKTUNE_LINE) { return __any_sync(~0ull, vote, line); }
CKTUNE_INLINE int __all(int vote, int line = CKTUNE_LINE) { return __all_sync(~0ull, vote, line); }

#if defined(__clang__)
CKTUNE_INLINE cktune::u64 __activemask(int line = CKTUNE_LINE) { return __ballot(1, line); }
#endif
