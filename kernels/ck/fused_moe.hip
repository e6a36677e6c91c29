// The entry of CK's FusedMoeGemmKernel. It adds into an output that the sorting launch has zeroed.

// CK's own build gives this kernel these two settings.
#define CK_TILE_BUFFER_LOAD_AGPR 1
#define CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT 4

#include "entry.hpp"

#include "ck_tile/host/kernel_launch.hpp"
#include "ck_tile/ops/fused_moe.hpp"

template <class C>
struct CkFusedMoe {
    using X = typename C::DataType;
    using Shape =
        ck_tile::FusedMoeGemmShape<typename C::BlockTile_0, typename C::WarpPerBlock, typename C::WarpTile,
                                   typename C::BlockTile_1, typename C::WarpPerBlock, typename C::WarpTile>;
    using Traits = ck_tile::FusedMoeGemmTraits<C::IsGateOnly, false, 1,
                                               ck_tile::FusedMoeGemmWeightPermuteEnum::b_nr_kr_waveflatten,
                                               false, false, C::PipeInterleave>;
    using Problem = ck_tile::FusedMoeGemmPipelineProblem<X, X, X, float, X, float, float, float, float, float,
                                                         int, typename C::GateActivation, Shape, Traits>;
    using Pipeline = ck_tile::FusedMoeGemmPipeline_FlatmmUk<Problem>;
    using Kernel =
        ck_tile::FusedMoeGemmKernel<ck_tile::FusedMoeGemmTilePartitioner_Linear<Shape>, Pipeline, void>;

    static_assert(Shape::BlockSize == C::threads, "CK expects another block size than is launched");
};

struct FusedMoeArguments {
    const void *x, *w1_shuffled, *w2_shuffled;
    void* out;
    const void *sorted_token_ids, *sorted_weights, *sorted_expert_ids, *total_tokens_post_pad;
    tile::i64 tokens, hidden, intermediate, experts, topk;
};

template <class C>
TILE_DEVICE void ck_fused_moe(const FusedMoeArguments& a) {
    // CK's assembly needs these in scalar registers, and without readfirstlane clang 22 uses vector ones.
    const auto scalar = [](tile::i64 size) { return __builtin_amdgcn_readfirstlane(cktune::index(size)); };
    typename CkFusedMoe<C>::Kernel{}({
        .a_ptr = a.x,
        .g_ptr = a.w1_shuffled,
        .d_ptr = a.w2_shuffled,
        .o_ptr = a.out,
        .sorted_token_ids_ptr = a.sorted_token_ids,
        .sorted_weight_ptr = a.sorted_weights,
        .sorted_expert_ids_ptr = a.sorted_expert_ids,
        .num_sorted_tiles_ptr = a.total_tokens_post_pad,
        .hidden_size = scalar(a.hidden),
        .intermediate_size = scalar(a.intermediate),
        .num_tokens = scalar(a.tokens),
        .num_experts = scalar(a.experts),
        .topk = scalar(a.topk),
        .stride_token = scalar(a.hidden),
    });
}
