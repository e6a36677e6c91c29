"""The spellings of a dtype that users may type. Runs and reports share them."""

from collections.abc import Container

_OURS = {"bfloat16": "bf16", "float16": "fp16", "half": "fp16", "float32": "fp32", "float": "fp32"}


def dtype_name(typed: object, known: Container[str]) -> str:
    """Returns our name for a dtype such as `torch.bfloat16`. One of `known` keeps its own."""
    name = str(typed).strip().lower().removeprefix("torch.")
    return name if name in known else _OURS.get(name, name)
