// CK computes in clang's own __bf16. HIP's hip_bfloat16 needs ROCm's headers.
#pragma once

#include "hip/hip_runtime.h"
