// CK computes in clang's own _Float16. HIP's __half and its functions need ROCm's headers.
#pragma once

#include "hip/hip_runtime.h"
