// The entry of CK's TopkSoftmaxKernel.
#include "entry.hpp"
#include "versions.hpp"

#include "ck_tile/ops/topk_softmax.hpp"

template <class C>
struct CkTopk {
    using Problem = cktune::WarpPerRowProblem<typename C::InputType, C::Experts, C::ActivationIsSoftmax,
                                              C::IssuesPerCol, C::BytesPerIssue, C::LaunchType, C::BlockSize>;
    using Pipeline = ck_tile::TopkSoftmaxWarpPerRowPipeline<Problem>;
    using Kernel = ck_tile::TopkSoftmaxKernel<Pipeline>;

    static_assert(Problem::BlockSize == C::threads, "CK expects another block size than is launched");
    static_assert(Problem::RowsPerBlock == C::rows_per_block, "CK expects another grid than is launched");
};

struct TopkArguments {
    const void* x;
    void *values, *indices;
    tile::i64 rows, cols, k, x_stride, out_stride;
};

template <class C>
TILE_DEVICE void ck_topk(const TopkArguments& a) {
    using cktune::index;
    typename CkTopk<C>::Kernel{}({
        .p_input = a.x,
        .p_output = a.values,
        .p_indices = a.indices,
        .num_rows = index(a.rows),
        .num_experts = index(a.cols),
        .topk = index(a.k),
        .stride_input = index(a.x_stride),
        .stride_output = index(a.out_stride),
    });
}
