"""Finds operators by name, and the implementations that each provider has of them."""

import importlib
from pathlib import Path

from cktune.core.errors import unknown
from cktune.operators.user_file import is_operator_file, load_operator_file
from cktune.spec.operator import Implementation, Operator

ALL = "all"

# For each operator, the module of each provider other than its own. They are imported only when asked for.
_OTHER_PROVIDERS: dict[str, dict[str, str]] = {
    "smoothquant": {"ck": "cktune.operators.smoothquant.ck"},
    "topk": {"ck": "cktune.operators.topk.ck"},
    "rotary": {"ck": "cktune.operators.rotary.ck"},
    "fused_moe": {"ck": "cktune.operators.fused_moe.ck"},
}
BUILT_IN = tuple(_OTHER_PROVIDERS)


def find_operator(name: str) -> Operator:
    """Returns a built-in operator, or the one that the Python file `name` defines."""
    if is_operator_file(name):
        return load_operator_file(Path(name), reserved=BUILT_IN)
    folder = name.strip().lower().replace("-", "_")
    if folder not in BUILT_IN:
        raise unknown("operator", name, BUILT_IN)
    operator: Operator = importlib.import_module(f"cktune.operators.{folder}.definition").OPERATOR
    return operator


def implementations_of(operator: Operator) -> list[Implementation]:
    """Returns the operator's own implementations, then those of the other providers that have it."""
    modules = _OTHER_PROVIDERS.get(operator.name, {}).values()
    return [*operator.implementations, *(importlib.import_module(name).IMPLEMENTATION for name in modules)]


def select_implementations(operator: Operator, provider: str | None) -> list[Implementation]:
    """Returns those that `--provider` asks for; with none named, the operator's first."""
    if provider is None:
        return [operator.implementations[0]]
    name, implementations = provider.strip().lower(), implementations_of(operator)
    chosen = [implementation for implementation in implementations if name in (ALL, implementation.provider)]
    if not chosen:
        raise unknown(
            f"{operator.name} provider", provider, [*(each.provider for each in implementations), ALL]
        )
    return chosen
