// The headers in this folder stand in for HIP's where no ROCm is installed. They serve device code only.
#pragma once

// CK picks its bf16 type and its compiler workarounds by this. The bundled clang is newer than ROCm 7.0's.
#define HIP_VERSION_MAJOR 7
#define HIP_VERSION_MINOR 0
#define HIP_VERSION_PATCH 0
#define HIP_VERSION (HIP_VERSION_MAJOR * 10000000 + HIP_VERSION_MINOR * 100000 + HIP_VERSION_PATCH)
