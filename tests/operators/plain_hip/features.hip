// A kernel for each group of features. Each writes rows of `n` results, one for each element of `x`.
#include <hip/hip_runtime.h>
#include <hip/hip_bf16.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <limits>
#include <stdint.h>
#include <type_traits>

#define EMIT(...) *(out += n) = (__VA_ARGS__)

extern "C" __global__ void math(const float* __restrict__ in, float* out, size_t n) {
    const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float x = __ldg(in + i), size = fabsf(x);
    *(out += i) = expf(x);
    EMIT(logf(size));
    EMIT(log1pf(size));
    EMIT(expm1f(x));
    EMIT(sinf(512 * x));
    EMIT(std::cos(512 * x));
    EMIT(tanhf(x));
    EMIT(erff(x));
    EMIT(powf(10000.0f, x));
    EMIT(powf(x, float(n % 2 + 4)));
    EMIT(rsqrtf(size));
    EMIT(__expf(x));
    EMIT(__fdividef(x, fmax(sqrt(9), 0)));
    EMIT(max(x, 0.5f) + min(3, int(i)));
    EMIT(fminf(fmaxf(x, -INFINITY), FLT_MAX) + (std::numeric_limits<int8_t>::max() - INT8_MAX));
    EMIT(__float2int_rn(x));
    const float4 wide = 2.0f * make_float4(x, 1, 2, 3) + make_float4(0, 0, 0, x);
    EMIT(wide.x * wide.w);
}

static __global__ void halves(const __half* in, float* out, int n) {
    const int i = threadIdx.x;
    const half x = in[i];
    const __hip_bfloat16 b = __float2bfloat16(__half2float(x));
    *(out += i) = x * x;
    EMIT(__hadd(x, __float2half(1.0f)));
    EMIT(float(b));
    EMIT(__bfloat162float(b * b));
    EMIT(hip_bfloat16(float(x)) * 2.0f);
    EMIT(x > __float2half(0.0f) ? -x : x);
    __half2 pair = __floats2half2_rn(x, 2.0f);
    pair += __hmul2(pair, __float2half2_rn(2.0f));
    const float2 both = __half22float2(pair);
    EMIT(both.x);
    EMIT(both.y);
    EMIT(__shfl_xor(x, 1));
}

// A block of 96 threads, which leaves a wave of 64 half empty.
__global__ void lanes(const int* in, int* out, int n) {
    const int i = threadIdx.x, x = in[i], first = i & 32;
    *(out += i) = __shfl(x, 3, 8);
    EMIT(__shfl_up(x, 2, 16));
    EMIT(__shfl_down(x, 2, 16));
    EMIT(int(__shfl_xor_sync(~0ull, double(x), 5)));
    EMIT(__popc(unsigned(__ballot(x > 0) >> (first % warpSize))));
    EMIT(__any(i % warpSize == 7) + 2 * __all(i % warpSize != 7) + 4 * __all(x < 1000));
    int some = x;
    if (first == 0) some = __shfl_xor(some, 1);
    EMIT(__shfl_xor(some, 2));
}

__global__ void atomics(const int* in, int* totals, float* sum, __half* halves, int n) {
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    atomicAdd(&count, 1);
    atomicMax(totals + 1, in[i]);
    atomicMin(totals + 2, in[i]);
    atomicOr(totals + 3, in[i] & 0xFF);
    atomicAdd(sum, float(in[i]));
    atomicAdd(halves + i % 2, __float2half(1.0f));
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(totals, count);
}

namespace layout {

// Transposes each matrix of a batch, through dynamic LDS, and scales it.
template <class T, int Side>
__global__ __launch_bounds__(Side* Side, 2) void transpose(const T* in, T* out, const float* absent, int rows,
                                                           int64_t cols, double scale, bool negate) {
    extern __shared__ __align__(16) unsigned char bytes[];
    T* tile = reinterpret_cast<T*>(bytes);
    const dim3 size = blockDim;
    const int x = threadIdx.x, y = threadIdx.y + size.y * threadIdx.z;
    const int64_t start = (gridDim.z - 1 - blockIdx.z) * rows * cols;
    const int row = blockIdx.y * Side, col = blockIdx.x * Side;
    if (row + y < rows && col + x < cols) tile[y * Side + x] = in[start + (row + y) * cols + col + x];
    __syncthreads();
    if (absent || col + y >= cols || row + x >= rows) return;
    out[start + (col + y) * rows + row + x] = T(float(tile[x * Side + y]) * (negate ? -scale : scale));
}

template __global__ void transpose<float, 4>(const float*, float*, const float*, int, int64_t, double, bool);

}  // namespace layout

void launch(const float* in, float* out, hipStream_t stream) {
    layout::transpose<float, 4><<<dim3(1, 1), dim3(4, 4), 64, stream>>>(in, out, nullptr, 4, 4, 1.0, false);
    hipLaunchKernelGGL(math, dim3(1), dim3(64), 0, stream, in, out, 1);
}
