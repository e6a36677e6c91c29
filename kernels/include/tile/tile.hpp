// The tile library: all that a memory-bound kernel needs. It includes no system header.
#pragma once

#include "tile/arithmetic.hpp"
#include "tile/convert.hpp"
#include "tile/distribution.hpp"
#include "tile/entry.hpp"
#include "tile/gather_window.hpp"
#include "tile/reduce.hpp"
#include "tile/sweep.hpp"
#include "tile/window.hpp"
