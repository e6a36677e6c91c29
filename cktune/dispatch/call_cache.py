"""Caches bound launches by the signature of a call: its keywords, tensor shapes and alignments, and options.

The first call with a signature finds and binds a plan. Later ones only set addresses and launch.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from cktune.core.errors import InputError
from cktune.dispatch.bind import Run
from cktune.dispatch.tensors.frameworks import LOW_BITS, PyTorch, framework_of

# More than the distinct token counts that a server sees. A full cache is cleared.
_MAX_SIGNATURES = 1 << 16

_KEY_FUNCTIONS: dict[type, Callable[[Any], tuple[int, Hashable]]] = {}
_TORCH_TYPES: set[type] = set()


class _Runs(threading.local):
    """The `Run` of each call signature. It is per thread, since a run writes into its launch arguments."""

    def __init__(self) -> None:
        self.by_signature: dict[Hashable, Run] = {}


class CallCache:
    """Finds the run for a call. Every line of `call` counts towards the host time of a launch."""

    def __init__(self) -> None:
        self._runs = _Runs()

    def call(
        self, name: Any, keywords: Mapping[str, Any], bind: Callable[[Any, Mapping[str, Any]], Run]
    ) -> None:
        """Launches the cached run for these keywords. For a new signature, `bind` makes the run first."""
        addresses, signature = [], [name, *keywords]
        for value in keywords.values():
            try:
                if type(value) in _TORCH_TYPES:
                    # `PyTorch.address_and_key`, inlined: the call shows in the host time.
                    address = value.data_ptr()
                    low_bits = address & LOW_BITS if address else None
                    value_key: Hashable = value.shape, value.stride(), value.dtype, value.device, low_bits
                else:
                    address, value_key = _KEY_FUNCTIONS[type(value)](value)
            except (KeyError, RuntimeError, ValueError):
                # A new type, or a tensor with no address.
                address, value_key = _add_key_function(value)(value)
            addresses.append(address)
            signature.append(value_key)
        runs, key = self._runs.by_signature, tuple(signature)
        run = runs.get(key)
        if run is None:
            if len(runs) >= _MAX_SIGNATURES:
                runs.clear()
            run = runs[key] = bind(name, keywords)
        run(addresses)


def require_aligned(tensors: Mapping[str, Any], alignments: Mapping[str, int]) -> None:
    """Raises if a tensor is misaligned. Once is enough, since a signature has the low address bits."""
    for name, address in addresses_of(tensors).items():
        if address % (step := alignments.get(name, 1)):
            raise InputError(
                f"{name} must be aligned to {step} bytes, and starts {address % step} past that. "
                "Slice it at another element, or pass a copy."
            )


def addresses_of(keywords: Mapping[str, Any]) -> dict[str, int]:
    """Returns the address of each tensor, and 0 for each option."""
    return {name: _add_key_function(value)(value)[0] for name, value in keywords.items()}


def _add_key_function(value: object) -> Callable[[Any], tuple[int, Hashable]]:
    """Finds and caches the function that gives the address and cache key of values of this type."""
    kind, framework = type(value), framework_of(value)
    if isinstance(framework, PyTorch):
        _TORCH_TYPES.add(kind)
    _KEY_FUNCTIONS[kind] = framework.address_and_key if framework else _option_key
    return _KEY_FUNCTIONS[kind]


def _option_key(value: object) -> tuple[int, Hashable]:
    return 0, str(value)
