// The part of HIP that ordinary kernels use, for builds without ROCm's headers. See docs/hip-kernels.md.
//
// All of it is read before a config's macros are defined, so that those may have any name. The headers
// that a kernel file includes are then empty files, which cktune/build/plain/source.py lists.
#pragma once

#define __HIPCC__ 1
#define __HIP_DEVICE_COMPILE__ 1
#if defined(TILE_AMD)
#define __HIP_PLATFORM_AMD__ 1
#else
#define __HIP_PLATFORM_NVIDIA__ 1
#endif

#include "entry.hpp"
#if defined(TILE_HOST)
#include "platform/host.hpp"
#elif defined(TILE_AMD)
#include "platform/amd.hpp"
#else
#include "platform/nvidia.hpp"
#endif

#include "standard.hpp"
#include "vectors.hpp"
#include "wave.hpp"
#include "half.hpp"

#define HIP_DYNAMIC_SHARED(type, name) extern CKTUNE_EXTERN_SHARED type name[] CKTUNE_DYNAMIC_LDS;
#define HIP_KERNEL_NAME(...) __VA_ARGS__

// Enough for a launcher beside the kernel to compile. It is never called.
using hipStream_t = struct ihipStream_t*;
enum hipError_t { hipSuccess };
CKTUNE_INLINE hipError_t hipGetLastError() { return hipSuccess; }
CKTUNE_INLINE hipError_t hipDeviceSynchronize() { return hipSuccess; }
CKTUNE_INLINE hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
