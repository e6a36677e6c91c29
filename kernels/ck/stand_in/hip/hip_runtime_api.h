// Declarations only: CK's headers mention these in host functions, which are never compiled to code here.
#pragma once

#include <cstddef>

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

enum hipError_t { hipSuccess };
enum hipMemcpyKind { hipMemcpyHostToDevice, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice };
using hipDevice_t = int;
using hipEvent_t = struct ihipEvent_t*;
using hipStream_t = struct ihipStream_t*;

struct hipDeviceProp_t {
    char gcnArchName[256];
    int major, minor, warpSize, multiProcessorCount;
};

hipError_t hipGetDevice(int* device);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device);
hipError_t hipGetLastError();
hipError_t hipPeekAtLastError();
const char* hipGetErrorName(hipError_t error);
const char* hipGetErrorString(hipError_t error);
hipError_t hipDeviceSynchronize();
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipExtStreamGetCUMask(hipStream_t stream, unsigned words, unsigned* mask);

hipError_t hipMalloc(void** address, std::size_t bytes);
hipError_t hipFree(void* address);
hipError_t hipMemset(void* address, int value, std::size_t bytes);
hipError_t hipMemcpy(void* to, const void* from, std::size_t bytes, hipMemcpyKind kind);

hipError_t hipEventCreate(hipEvent_t* event);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventSynchronize(hipEvent_t event);
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop);

// What clang turns <<<...>>> into.
extern "C" hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, std::size_t lds = 0,
                                                 hipStream_t = nullptr);
template <class Kernel>
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel kernel, int threads,
                                                        std::size_t lds);
