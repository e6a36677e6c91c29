"""Sorts a call's keywords into tensors and options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cktune.core.errors import InputError, unknown
from cktune.devices.discovery import DRIVERS
from cktune.dispatch.tensors.frameworks import Framework, View, framework_of
from cktune.spec.operator import Operator


@dataclass(frozen=True)
class Arguments:
    """The keywords of one call: a view of each tensor, their library and device, and the options."""

    framework: Framework
    device: str
    views: dict[str, View]
    given: dict[str, object]
    """Options, and any dimension that the tensors do not show."""


def read_arguments(operator: Operator, keywords: Mapping[str, Any]) -> Arguments:
    """Splits `keywords` into tensors and options, and checks that the tensors share a device."""
    settings = (*operator.dimensions, "dtype", *(option.name for option in operator.options))
    views, given = {}, {}
    first: tuple[str, Framework] | None = None
    for name, value in keywords.items():
        if framework := framework_of(value):
            if kind := framework.unusable(value):
                raise InputError(f"{name} is {kind}. Pass an ordinary dense tensor that holds its values.")
            views[name] = framework.view(value)
            first = first or (name, framework)
            _require_same_device_and_library(name, framework, *first, views)
        elif value is None:
            continue
        elif name in settings:
            given[name] = value
        elif isinstance(value, str | int | float):
            raise unknown(f"{operator.name} option", name, settings)
        else:
            raise InputError(f"{name} is a {type(value).__name__}. Pass a PyTorch, CuPy or NumPy tensor.")
    if first is None:
        raise InputError(f"{operator.name} got no tensor. Pass each by name.")
    name, framework = first
    if views[name].device.partition(":")[0] not in ("cpu", *DRIVERS):
        raise InputError(f"{name} is on {views[name].device}, where no kernel runs. Move it to a GPU.")
    return Arguments(framework, views[name].device, views, given)


def _require_same_device_and_library(
    name: str, framework: Framework, first: str, first_framework: Framework, views: Mapping[str, View]
) -> None:
    if views[name].device != views[first].device:
        raise InputError(
            f"{name} is on {views[name].device}, and {first} is on {views[first].device}. Move one of them."
        )
    # Each library has a current stream of its own.
    if framework.name != first_framework.name and views[name].device != "cpu":
        raise InputError(
            f"{name} is from {framework.name}, and {first} from {first_framework.name}. Convert one."
        )
