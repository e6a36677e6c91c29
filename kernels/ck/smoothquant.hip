// The entry of CK's Smoothquant kernel.
#include "entry.hpp"
#include "versions.hpp"

#include "ck_tile/ops/reduce.hpp"
#include "ck_tile/ops/smoothquant.hpp"

template <class C>
struct CkSmoothquant {
    using Shape = cktune::BlockShape<typename C::BlockTile, typename C::ThreadPerBlock, typename C::Vector>;
    using Problem = ck_tile::SmoothquantPipelineProblem<typename C::XDataType, float, float, float,
                                                        typename C::QYDataType, Shape, C::kPadN, C::kTwoPass>;
    using Pipeline = std::conditional_t<C::kTwoPass, ck_tile::SmoothquantPipelineTwoPass<Problem>,
                                        ck_tile::SmoothquantPipelineOnePass<Problem>>;
    using Kernel = ck_tile::Smoothquant<Pipeline>;

    static_assert(Shape::BlockSize == C::threads, "CK expects another block size than is launched");
};

struct SmoothquantArguments {
    const void *x, *smscale;
    void *qy, *yscale;
    tile::i64 m, n, x_stride, y_stride;
};

template <class C>
TILE_DEVICE void ck_smoothquant(const SmoothquantArguments& a) {
    using cktune::index;
    // By position: CK has renamed these fields, and kept their order.
    typename CkSmoothquant<C>::Kernel{}(
        {a.x, a.smscale, a.yscale, a.qy, index(a.m), index(a.n), index(a.x_stride), index(a.y_stride)});
}
