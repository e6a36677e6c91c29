"""Generates the translation unit that turns a kernel file's templates into named entry points."""

from collections.abc import Sequence

from cktune.core.params import Value, spell
from cktune.core.plan import Kernel


def translation_unit(kernels: Sequence[Kernel], *includes: str) -> str:
    """Returns C++ source that includes these files, and has an entry point for each kernel."""
    return "".join(f'#include "{name}"\n' for name in includes) + "".join(map(_entry, kernels))


def _entry(kernel: Kernel) -> str:
    scope = f"{kernel.symbol}_scope"
    constants = " ".join(_member(name, value) for name, value in sorted(kernel.constants.items()))
    fields = " ".join(f"{c_type} {name};" for name, c_type in kernel.fields)
    binds = " ".join(f"::tile::bind(arguments.{name}, packed.{name});" for name, _ in kernel.fields)
    function = f"::{kernel.function}<Config>"
    return f"""
namespace {scope} {{
using namespace ::tile;
struct Config {{ {constants} }};
struct Packed {{ {fields} }};
TILE_DEVICE void run(const Packed& packed) {{
    decltype(::tile::arguments_of({function})) arguments{{}};
    {binds}
    {function}(arguments);
}}
}}
TILE_EXPORT({kernel.symbol}, {scope}::run, {scope}::Packed, {kernel.threads}, {kernel.min_blocks})
"""


def _member(name: str, value: Value) -> str:
    if isinstance(value, str):
        return f"using {name} = {value};"
    c_type = {bool: "bool", int: "int", float: "float"}[type(value)]
    # Braces make a value that does not fit an error.
    return f"static constexpr {c_type} {name}{{{spell(value)}}};"
