// Takes the place of small_hip.hpp where ROCm's compiler and headers are installed.
#pragma once

#include <hip/hip_runtime.h>

#include "entry.hpp"
