// Declarations only: CK's headers mention these in host functions, which are never compiled to code here.
#pragma once

#include <cstddef>

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

enum hipError_t { hipSuccess };
using hipDevice_t = int;
using hipStream_t = struct ihipStream_t*;

struct hipDeviceProp_t {
    char gcnArchName[256];
    int major, minor, warpSize, multiProcessorCount;
};

hipError_t hipGetDevice(int* device);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device);
hipError_t hipGetLastError();
const char* hipGetErrorName(hipError_t error);
const char* hipGetErrorString(hipError_t error);
template <class Kernel>
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel kernel, int threads, std::size_t lds);
