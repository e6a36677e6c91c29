// RMSNorm with a block for each row, in plain HIP. BLOCK_SIZE and VEC are what is tuned.
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>

#include <cstdint>

#ifndef BLOCK_SIZE
#define BLOCK_SIZE 256
#endif
#ifndef VEC
#define VEC 1
#endif

struct alignas(VEC * sizeof(__half)) Pack { __half at[VEC]; };

__device__ __forceinline__ float wave_sum(float value) {
    for (int offset = warpSize / 2; offset > 0; offset /= 2) value += __shfl_xor(value, offset);
    return value;
}

__global__ void __launch_bounds__(BLOCK_SIZE) rmsnorm(__half* __restrict__ y, const __half* __restrict__ x,
                                                      const __half* __restrict__ weight, int n, float eps) {
    __shared__ float partial[BLOCK_SIZE / 32];
    const int64_t row = int64_t(blockIdx.x) * n;
    const Pack* in = reinterpret_cast<const Pack*>(x + row);

    float squares = 0.0f;
    for (int i = threadIdx.x; i < n / VEC; i += BLOCK_SIZE) {
        const Pack pack = in[i];
#pragma unroll
        for (int j = 0; j < VEC; ++j) squares += __half2float(pack.at[j]) * __half2float(pack.at[j]);
    }
    squares = wave_sum(squares);
    const int lane = threadIdx.x % warpSize;
    if (lane == 0) partial[threadIdx.x / warpSize] = squares;
    __syncthreads();
    const float scale = rsqrtf(wave_sum(lane < BLOCK_SIZE / warpSize ? partial[lane] : 0.0f) / n + eps);

    for (int i = threadIdx.x; i < n / VEC; i += BLOCK_SIZE) {
        Pack pack = in[i];
        const Pack weights = reinterpret_cast<const Pack*>(weight)[i];
#pragma unroll
        for (int j = 0; j < VEC; ++j)
            pack.at[j] = __float2half(__half2float(pack.at[j]) * scale * __half2float(weights.at[j]));
        reinterpret_cast<Pack*>(y + row)[i] = pack;
    }
}

void launch_rmsnorm(__half* y, const __half* x, const __half* weight, int m, int n, hipStream_t stream) {
    rmsnorm<<<dim3(m), dim3(BLOCK_SIZE), 0, stream>>>(y, x, weight, n, 1e-6f);
}
