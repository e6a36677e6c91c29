// out[t] = sum over slots s of topk_weights[t, s] * w2[e] @ activation(w1[e] @ x[t]), e = topk_ids[t, s].
#include "shuffle.hpp"
#include "sorting.hpp"
