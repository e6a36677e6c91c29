"""The implementations of an operator: its own, and for a built-in one also CK's."""

import importlib

from cktune.model.errors import unknown
from cktune.operators.interface import Implementation, Operator
from cktune.operators.registry import BUILT_IN

ALL = "all"


def implementations_of(operator: Operator) -> list[Implementation]:
    """CK's are joined on here, so that a change to one of them leaves the native results standing."""
    implementations = list(operator.implementations)
    if operator.name in BUILT_IN:
        implementations.append(importlib.import_module(f"cktune.operators.ck.{operator.name}").IMPLEMENTATION)
    return implementations


def select_implementations(operator: Operator, provider: str | None) -> list[Implementation]:
    """Those that `--provider` asks for; with none named, the operator's first."""
    if provider is None:
        return [operator.implementations[0]]
    name, implementations = provider.strip().lower(), implementations_of(operator)
    chosen = [implementation for implementation in implementations if name in (ALL, implementation.provider)]
    if not chosen:
        raise unknown(
            f"{operator.name} provider", provider, [*(each.provider for each in implementations), ALL]
        )
    return chosen
