"""The two templates whose parameters CK has changed, against headers that have nothing else."""

import pytest

CORE = """
namespace ck_tile {
template <int... Lengths> struct sequence {
    static constexpr int at(int i) { constexpr int lengths[]{Lengths...}; return lengths[i]; }
};
constexpr int get_warp_size() { return 64; }
}
"""
SHAPE = "namespace ck_tile { template <class, class, class%s> struct Generic2dBlockShape; }"
PROBLEM = """namespace ck_tile {
template <class, class, class, int, %s int = 2, int = 2, int = 0, int = 256>
struct TopkSoftmaxWarpPerRowProblem;
}"""
PROBE = """
#include "versions.hpp"
using namespace ck_tile;
using Tile = sequence<4, 2048>;
using Vector = sequence<1, 8>;
static_assert(std::is_same_v<cktune::BlockShape<Tile, sequence<2, 128>, Vector>, Generic2dBlockShape<%s>>);
static_assert(std::is_same_v<cktune::WarpPerRowProblem<short, 64, %s, 1, 4, 3, 128>,
                             TopkSoftmaxWarpPerRowProblem<short, float, int, 64, %s>>);
"""
THREADS, WAVES = "Tile, sequence<2, 128>, Vector", "Tile, sequence<2, 2>, sequence<1, 512>, Vector"


@pytest.fixture
def headers(bare_machine, write_tree, tmp_path):
    def write(*, new_shape, new_problem):
        problem = "ck_tile/ops/topk_softmax/pipeline/topk_softmax_warp_per_row_problem.hpp"
        files = {
            "ck_tile/core.hpp": CORE,
            "ck_tile/ops/common.hpp": SHAPE % ("" if new_shape else ", class"),
            problem: PROBLEM % ("bool = true," if new_problem else ""),
        }
        return write_tree(tmp_path / "ck", files)

    return write


@pytest.mark.parametrize("new_shape", [True, False])
@pytest.mark.parametrize("new_problem", [True, False])
def test_each_argument_lands_in_its_own_place(headers, compiler_errors, new_shape, new_problem):
    knobs = "true, 1, 4, 3, 128" if new_problem else "1, 4, 3, 128"
    probe = PROBE % (THREADS if new_shape else WAVES, "true", knobs)
    assert compiler_errors(probe, headers(new_shape=new_shape, new_problem=new_problem)) == ""


def test_sigmoid_is_never_quietly_softmax(headers, compiler_errors):
    newer = headers(new_shape=True, new_problem=True)
    assert compiler_errors(PROBE % (THREADS, "false", "false, 1, 4, 3, 128"), newer) == ""
    older = headers(new_shape=True, new_problem=False)
    assert "sigmoid needs newer headers" in compiler_errors(PROBE % (THREADS, "false", "1, 4, 3, 128"), older)
