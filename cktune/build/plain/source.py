"""The C++ around an ordinary kernel, and the changes to its copy that let an entry point inline it."""

import re

from cktune.core.params import Value
from cktune.core.plain_kernel import Parameter, PlainKernel, field_prefix

PROBE = "cktune_probe"

# These resolve to empty files. kernels/plain_hip/small_hip.hpp defines the part of them that is supported.
SMALL_HEADERS = (
    *(f"hip/hip_{name}.h" for name in ("runtime", "runtime_api", "fp16", "bf16", "bfloat16", "vector_types")),
    *(f"c{name}" for name in ("assert", "float", "math", "stddef", "stdint", "stdio", "stdlib", "string")),
    *(f"{name}.h" for name in ("assert", "float", "math", "stddef", "stdint", "stdio", "stdlib", "string")),
    *("algorithm", "climits", "limits", "limits.h", "type_traits"),
)

_BOUNDS = rb"\b(?:__launch_bounds__|amdgpu_(?:flat_work_group_size|waves_per_eu|num_[sv]gpr))\b"
_TEMPLATE_ARGUMENTS = rb"(?:<[^;{}<>]*(?:<[^;{}<>]*>[^;{}<>]*)*>[\s\\]*)?"
_LAUNCH = re.compile(rb"(?:::)?\b\w[\w:#]*[\s\\]*%b<<<[^;]*?>>>(?=[\s\\]*\()" % _TEMPLATE_ARGUMENTS)
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'', re.DOTALL)
_EXTERN_SHARED = re.compile(
    rb"(?:\bextern\b([^;{}=]*?)\b__shared__\b|\b__shared__\s+extern\b)([^;{}=]*?\])(?!\[)"
)
EDITS = (
    (_EXTERN_SHARED, rb"extern\1CKTUNE_EXTERN_SHARED\2 CKTUNE_DYNAMIC_LDS"),
    (re.compile(rb"\bhipLaunchKernelGGL\b"), b"CKTUNE_IGNORE"),
    (_LAUNCH, b"::cktune::no_launch"),
)
INLINING_EDITS = ((re.compile(rb"\b__global__\b"), b"CKTUNE_GLOBAL"), (re.compile(_BOUNDS), b"CKTUNE_IGNORE"))


def has_bounds(text: bytes) -> bool:
    """Returns whether a file may limit a kernel's threads or registers."""
    return bool(re.search(_BOUNDS, text))


def edited(text: bytes, *, inline: bool) -> bytes:
    """Returns a user's file without its launches; with `inline`, its kernels are device functions too.

    Every line keeps its number.
    """
    for pattern, replacement in EDITS + (INLINING_EDITS if inline else ()):
        code = _COMMENT_OR_STRING.sub(lambda found: re.sub(rb"[^\r\n]", b" ", found[0]), text)
        for found in reversed(list(pattern.finditer(code))):
            new = found.expand(replacement)
            lost = re.findall(rb"\\?\r?\n", found[0])[new.count(b"\n") :]
            text = text[: found.start()] + new + b"".join(lost) + text[found.end() :]
    return text


def probe_unit(kernel: PlainKernel, prelude: str, source: str) -> str:
    """Returns source that has the kernel itself compiled, and its address in the variable PROBE."""
    return f"{_start(kernel, prelude, source)}__device__ auto {PROBE} = &{kernel.function};\n"


def entry_unit(kernel: PlainKernel, prelude: str, source: str, bounds: str) -> str:
    """Returns source whose entry point has the attributes `bounds`, and calls the kernel."""
    count, name = len(kernel.parameters), kernel.function
    fields = " ".join(f"{c_type} {field};" for field, c_type in kernel.fields)
    checks = _assertion(
        "cktune_count",
        f"CktuneParameters::count == {count}",
        f"{name} does not take {count} arguments: {', '.join(p.label for p in kernel.parameters)}",
    )
    values = []
    for index, parameter in enumerate(kernel.parameters):
        kind, meaning = _kind(parameter)
        declared = f"CktuneParameters::At<{index}>"
        checks += _assertion(
            f"cktune_argument_{index + 1}",
            f"!cktune_count || {kind}::fits<{declared}>()",
            f"parameter {index + 1} of {name} cannot take {parameter.label}, which is {meaning}",
        )
        own = (f"cktune_packed.{f}" for f, _ in kernel.fields if f.startswith(field_prefix(index)))
        values.append(f"{kind}::as<{declared}>({', '.join(own)})")
    x, y, z = kernel.block
    return f"""{_start(kernel, prelude, source)}
using CktuneParameters = decltype(::cktune::parameters_of(&{name}));
{checks}
struct CktunePacked {{ {fields} }};
CKTUNE_INLINE void cktune_run(const CktunePacked& cktune_packed) {{
    {name}({", ".join(values)});
}}
CKTUNE_EXPORT({kernel.symbol}, cktune_run, CktunePacked, {x}, {y}, {z}, {bounds})
"""


def _start(kernel: PlainKernel, prelude: str, source: str) -> str:
    macros = "".join(f"#define {name} {_macro(value)}\n" for name, value in sorted(kernel.constants.items()))
    return f'#include "{prelude}"\n{macros}#include "{source}"\n'


def _macro(value: Value) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _assertion(name: str, condition: str, message: str) -> str:
    quoted = re.sub(r'["\\]', r"\\\g<0>", message)
    # Compilers quote the condition before the message, so it gets a short name.
    return f'constexpr bool {name} = {condition};\nstatic_assert({name}, "{quoted}");\n'


def _kind(parameter: Parameter) -> tuple[str, str]:
    """Returns the class in kernels/plain_hip/entry.hpp for an argument, and words for it."""
    match parameter.kind:
        case "tensor":
            element = parameter.dtype if parameter.dtype in ("fp16", "bf16", "fp32", "fp64") else "other"
            arguments = f"::cktune::Element::{element}, {parameter.bits // 8}"
            return f"::cktune::Tensor<{arguments}>", f"a tensor of {parameter.dtype}"
        case "whole":
            size = "" if parameter.bits == 31 else " that needs over 31 bits"
            return f"::cktune::Whole<{parameter.bits}>", f"a whole number{size}"
        case "real":
            return "::cktune::Real", "a float"
        case "null":
            return "::cktune::Null", "a null pointer"
