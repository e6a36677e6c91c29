"""Lets a package ask PyTorch about the GPUs as it loads, and leaves the process fit to fork.

Such a question initialises CUDA or HIP, after which no forked child can use a GPU.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace
from typing import Any

import torch


@contextmanager
def answered_by_child() -> Iterator[None]:
    """Answers from what a short-lived child saw. If it saw no GPU, PyTorch answers as usual."""
    devices = _ask_child() if torch.backends.cuda.is_built() and not torch.cuda.is_initialized() else []

    def properties(device: Any = None) -> SimpleNamespace:
        index = device if isinstance(device, int) else torch.device(device or "cuda").index
        return SimpleNamespace(**devices[index or 0])

    # A device's name and capability are read from its properties.
    answers: dict[str, Callable[..., Any]] = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "get_device_properties": properties,
    }
    originals = {name: getattr(torch.cuda, name) for name in answers}

    def stand_in(name: str) -> Callable[..., Any]:
        @wraps(originals[name])
        def ask(*arguments: Any, **keywords: Any) -> Any:
            # A module may keep this function, and call it after the block has ended.
            return (answers if devices else originals)[name](*arguments, **keywords)

        return ask

    if devices:
        vars(torch.cuda).update({name: stand_in(name) for name in answers})
    try:
        yield
    finally:
        devices.clear()
        vars(torch.cuda).update(originals)


def _ask_child() -> list[dict[str, Any]]:
    """Returns the plain properties of each GPU, or nothing if the child fails."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            devices = [_plain(torch.cuda.get_device_properties(i)) for i in range(torch.cuda.device_count())]
            with os.fdopen(writer, "w") as pipe:
                json.dump(devices, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return list(json.loads(answer or "[]"))


def _plain(properties: object) -> dict[str, Any]:
    values = {name: getattr(properties, name) for name in dir(properties) if not name.startswith("_")}
    return {name: value for name, value in values.items() if isinstance(value, int | float | str)}
