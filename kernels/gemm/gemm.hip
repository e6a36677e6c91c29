// out = x @ transpose(w), times the operands' scales, plus any bias.
//
//   gemm_convert_x   only where the matrix cores cannot take x's fp8 as it is given
//   gemm_tiles       a block for each tile of rows, slice of columns and part of K
//   gemm_reduce      only where K is split: adds the parts' sums, always in the same order
#include "convert_x.hpp"
#include "reduce.hpp"
#include "tile/weight_layout.hpp"
#include "tiles.hpp"
