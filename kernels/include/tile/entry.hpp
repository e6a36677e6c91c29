// How the generated entry point fills a kernel's argument struct.
//
// The host packs every argument in eight bytes. Fields are matched by name, and a field that could not
// hold its value, such as an `int`, does not compile.
#pragma once

#include "tile/platform.hpp"

namespace tile {

template <class Arguments>
TILE_DEVICE Arguments arguments_of(void (*kernel)(const Arguments&));

template <class T>
TILE_DEVICE void bind(T*& field, void* value) {
    field = static_cast<T*>(value);
}
TILE_DEVICE void bind(i64& field, i64 value) { field = value; }
TILE_DEVICE void bind(float& field, double value) { field = float(value); }

}  // namespace tile
