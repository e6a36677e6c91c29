// Two of CK's templates have changed their parameters. Overloads on the template itself detect which form
// these headers have, so that no argument is passed in the wrong position.
#ifndef CKTUNE_CK_VERSIONS
#define CKTUNE_CK_VERSIONS

#include <type_traits>

#include "ck_tile/core.hpp"
#include "ck_tile/ops/common.hpp"
#include "ck_tile/ops/topk_softmax/pipeline/topk_softmax_warp_per_row_problem.hpp"

namespace cktune {
namespace forms {

// The newer block shape takes threads.
template <template <class, class, class> class Shape, class Tile, class Threads, class Vector>
Shape<Tile, Threads, Vector>* block_shape();

// The older one takes waves, and one wave's tile. A row is always whole waves here.
template <template <class, class, class, class> class Shape, class Tile, class Threads, class Vector,
          int Wave = ck_tile::get_warp_size()>
Shape<Tile, ck_tile::sequence<Threads::at(0), Threads::at(1) / Wave>,
      ck_tile::sequence<Vector::at(0), Wave * Vector::at(1)>, Vector>*
block_shape();

// The newer problem has the activation in fifth place. Its defaults would let it pass for the older one
// too, so the `int` argument gives this overload the preference.
template <template <class, class, class, int, bool, int, int, int, int> class Problem, class Input,
          int Experts, bool Softmax, int... Knobs>
Problem<Input, float, int, Experts, Softmax, Knobs...>* warp_per_row(int);

template <template <class, class, class, int, int, int, int, int> class Problem, class Input, int Experts,
          bool Softmax, int... Knobs>
auto warp_per_row(long) {
    static_assert(Softmax, "this version of CK has softmax only; sigmoid needs newer headers");
    return static_cast<Problem<Input, float, int, Experts, Knobs...>*>(nullptr);
}

}  // namespace forms

template <class Tile, class Threads, class Vector>
using BlockShape = std::remove_pointer_t<
    decltype(forms::block_shape<ck_tile::Generic2dBlockShape, Tile, Threads, Vector>())>;

template <class Input, int Experts, bool Softmax, int IssuesPerCol, int BytesPerIssue, int LaunchType,
          int BlockSize>
using WarpPerRowProblem = std::remove_pointer_t<
    decltype(forms::warp_per_row<ck_tile::TopkSoftmaxWarpPerRowProblem, Input, Experts, Softmax, IssuesPerCol,
                                 BytesPerIssue, LaunchType, BlockSize>(0))>;

}  // namespace cktune

#endif
