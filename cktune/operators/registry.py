"""Finds operators by name, and the implementations that each provider has of them."""

import importlib
from pathlib import Path

from cktune.core.best import Entry
from cktune.core.errors import InputError, known_name, unknown
from cktune.operators.user_file import is_operator_file, load_implementation_file, load_operator_file
from cktune.spec.operator import Implementation, Operator

ALL = "all"
INSTALLED = "installed"
LAUNCHED = ("native", "ck")
"""The providers whose kernels cktune builds and launches itself. `all` stands for these."""

# Each operator's other providers, a module each in its folder. They are imported only when asked for.
_OTHER_PROVIDERS = {
    "smoothquant": ("ck", "torch"),
    "topk": ("ck", "torch"),
    "rotary": ("ck", "torch"),
    "fused_moe": ("ck", "torch", "vllm", "sglang"),
    "gemm": ("torch", "vllm", "sglang"),
}
BUILT_IN = tuple(_OTHER_PROVIDERS)
# The names that a user's operator may not have. Those added since 0.1.0 stay free, as files may use them.
_RESERVED = ("smoothquant", "topk", "rotary", "fused_moe")


def find_operator(name: str) -> Operator:
    """Returns a built-in operator, or the one that the Python file `name` defines."""
    if is_operator_file(name):
        return load_operator_file(Path(name), reserved=_RESERVED)
    folder = name.strip().lower().replace("-", "_")
    if folder not in BUILT_IN:
        raise unknown("operator", name, BUILT_IN)
    operator: Operator = importlib.import_module(f"cktune.operators.{folder}.definition").OPERATOR
    return operator


def is_of_built_in(entry: Entry) -> bool:
    """Returns whether a stored entry is of a built-in operator, and not of a user's with the same name."""
    if entry.operator not in BUILT_IN or entry.operator in _RESERVED:
        return entry.operator in BUILT_IN
    return all(option.name in entry.problem for option in find_operator(entry.operator).options)


def providers_of(operator: Operator) -> list[str]:
    """Returns the names of the operator's own providers, then those of the others that have it."""
    others = () if operator.file_digest else _OTHER_PROVIDERS.get(operator.name, ())
    return [*(each.provider for each in operator.implementations), *others]


def implementation_of(operator: Operator, provider: str) -> Implementation:
    """Returns the implementation of a provider with that name, or the one in that Python file."""
    if is_operator_file(provider):
        return load_implementation_file(Path(provider), operator, [*providers_of(operator), ALL, INSTALLED])
    name = known_name(f"{operator.name} provider", provider, providers_of(operator))
    for implementation in operator.implementations:
        if implementation.provider == name:
            return implementation
    module = importlib.import_module(f"cktune.operators.{operator.name}.{name}")
    other: Implementation = module.IMPLEMENTATION
    return other


def provider_names(provider: str | None) -> list[str]:
    """Splits `--provider` at its commas."""
    words = filter(None, (word.strip() for word in (provider or "").split(",")))
    return [word if is_operator_file(word) else word.lower() for word in words]


def shared_providers(provider: str | None) -> dict[str, str | None]:
    """Returns, by built-in operator, the part of `--provider` that implements it. Skips those with none."""
    if not (words := provider_names(provider)):
        return dict.fromkeys(BUILT_IN)
    known = {name: ["native", *others, ALL, INSTALLED] for name, others in _OTHER_PROVIDERS.items()}
    for word in words:
        if is_operator_file(word):
            raise InputError(f"--provider {word} needs the operator that it implements named before it.")
        known_name("provider", word, dict.fromkeys(each for own in known.values() for each in own))
    served = {name: ",".join(word for word in words if word in own) for name, own in known.items()}
    return {name: listed for name, listed in served.items() if listed}


def select_implementations(operator: Operator, provider: str | None) -> list[Implementation]:
    """Returns the implementations that `--provider` names, or by default the operator's first."""
    known = providers_of(operator)
    own = [each.provider for each in operator.implementations]
    groups = {INSTALLED: known, ALL: [name for name in known if name in (*own, *LAUNCHED)]}
    chosen: dict[str, Implementation] = {}
    for word in provider_names(provider) or own[:1]:
        if not is_operator_file(word):
            word = known_name(f"{operator.name} provider", word, [*known, *groups])
        for implementation in (implementation_of(operator, name) for name in groups.get(word, [word])):
            if chosen.setdefault(implementation.provider, implementation) is not implementation:
                raise InputError(f"Two providers are named {implementation.provider}. Rename one's file.")
    return list(chosen.values())
