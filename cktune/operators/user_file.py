"""Loads a user's operator, or their implementation of a built-in one, from a Python file."""

import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from cktune.build.sources import digest
from cktune.core.errors import CktuneError, InputError
from cktune.core.params import Config
from cktune.core.plan import Plan
from cktune.spec.operator import Implementation, Operator, Work
from cktune.spec.python import PythonImplementation
from cktune.store.files import expand_user

MAX_FILE_BYTES = 1 << 20

Parts = Sequence[Operator | Implementation]

_NAME = re.compile("[a-z][a-z0-9_]{0,63}")
_REASON = (str, type(None))
_RETURNS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("unsupported", "invalid", "wasteful"), _REASON),
    **dict.fromkeys(("tensors", "inputs", "edge_inputs", "reference"), (Mapping,)),
    "more_inputs": (list, tuple),
    "work": (Work,),
    "baseline": (Config,),
    "plan": (Plan,),
}


def is_operator_file(name: str) -> bool:
    return name.endswith(".py") or "/" in name


def load_operator_file(path: Path, reserved: Collection[str] = ()) -> Operator:
    operator = _operator_parts(*_read(path))[0]
    assert isinstance(operator, Operator)
    if operator.name in reserved:
        raise InputError(
            f"{path}: {operator.name!r} is a built-in operator. Give yours another name, or use `implement`."
        )
    return operator


def load_implementation_file(path: Path, operator: Operator, reserved: Collection[str]) -> Implementation:
    """Returns the file's implementation of `operator`. Its provider is named after the file."""
    (implementation,) = _provider_parts(*_read(path))
    assert isinstance(implementation, Implementation)
    if getattr(implementation, "operator", operator.name) != operator.name:
        raise InputError(
            f"{path} implements {implementation.operator}, not {operator.name}. Name that operator."
        )
    if implementation.provider in reserved:
        raise InputError(f"{path}: {implementation.provider!r} is a built-in provider. Rename the file.")
    return implementation


def modules_used(file_globals: Mapping[str, object]) -> list[ModuleType]:
    """Returns the modules that a file imports, or imports a function or a class from."""
    return list(dict.fromkeys(filter(None, map(inspect.getmodule, file_globals.values()))))


def _read(path: Path) -> tuple[str, bytes]:
    try:
        with expand_user(path).open("rb") as file:
            source = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name the operator's Python file.") from error
    if len(source) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, the limit for an operator's file.")
    return str(expand_user(path).resolve()), source


@cache
def _operator_parts(path: str, source: bytes) -> Parts:
    module = _execute(path, source)
    if not hasattr(module, "OPERATOR") and hasattr(module, "IMPLEMENTATION"):
        raise InputError(
            f"{path} implements a built-in operator. Name that, and give the file to --provider."
        )
    operator = _complete_operator(path, getattr(module, "OPERATOR", None))
    return _adopt(_operator_parts, module, source, [operator, *operator.implementations])


@cache
def _provider_parts(path: str, source: bytes) -> Parts:
    module = _execute(path, source)
    implementation = getattr(module, "IMPLEMENTATION", None)
    if not isinstance(implementation, Implementation):
        raise InputError(f"{path} defines no implementation. End it with `IMPLEMENTATION = implement(...)`.")
    _require(path, implementation, "parameters", "sweep")
    if implementation.provider == Implementation.provider:
        implementation.provider = Path(path).stem
    return _adopt(_provider_parts, module, source, [implementation])


def _execute(path: str, source: bytes) -> ModuleType:
    module = ModuleType(f"cktune_operator_{digest([path, source])}")
    module.__file__ = path
    # `inspect` and `dataclasses` find a class's file through here.
    sys.modules[module.__name__] = module
    # It may import the modules beside it, as a script may. They hide no installed package.
    if (folder := str(Path(path).parent)) not in sys.path:
        sys.path.append(folder)
    with _naming_the_line(path):
        code = compile(source, path, "exec")
        # Triton reads a kernel's text through here. It must get the text that was hashed, on any node.
        linecache.cache[path] = (len(source), None, decode_source(source).splitlines(keepends=True), path)
        exec(code, vars(module))
    return module


def _adopt(load: Callable[[str, bytes], Parts], module: ModuleType, source: bytes, parts: Parts) -> Parts:
    """Makes the objects of a user's file report its faults, carry its hash, and travel to workers."""
    path = str(module.__file__)
    files = (Path(getattr(each, "__file__", None) or "") for each in modules_used(vars(module)))
    beside = [file.read_bytes() for file in files if file.parent == Path(path).parent and file != Path(path)]
    for index, part in enumerate(parts):
        for method in _RETURNS.keys() & dir(Operator if isinstance(part, Operator) else Implementation):
            setattr(part, method, _guarded(path, part, method))
        # The class may come from a module of the user's that the file imports.
        defined_in = Path(inspect.getfile(type(part)))
        elsewhere = defined_in != Path(path) and not type(part).__module__.startswith("cktune.")
        part.file_digest = digest([source, defined_in.read_bytes() if elsewhere else b"", *beside])
        if isinstance(part, PythonImplementation):
            part.file_globals = vars(module)
        # Pickle sends the file's text, which a worker runs again. Pickling the classes by value, as
        # cloudpickle does, would fail on a file that holds a lock or a ctypes library.
        vars(part)["__reduce_ex__"] = partial(_reduce, (load, path, source, index))
    return parts


def _reduce(origin: tuple[object, ...], _protocol: int) -> tuple[object, ...]:
    return _load_part, origin


def _load_part(load: Callable[[str, bytes], Parts], path: str, source: bytes, index: int) -> object:
    return load(path, source)[index]


def _complete_operator(path: str, operator: object) -> Operator:
    """Returns `operator`, or raises an error that says what it lacks."""
    if not isinstance(operator, Operator):
        raise InputError(
            f"{path} defines no operator. End it with `OPERATOR = function(...)` or `= YourOperator()`."
        )
    _require(path, operator, "name", "dimensions", "implementations")
    if not _NAME.fullmatch(str(operator.name)):
        raise InputError(f"{path}: the name {operator.name!r} must be lower-case letters, digits and `_`.")
    for name in ("dimensions", "dtypes", "options", "implementations", "check_sizes"):
        if not isinstance(getattr(operator, name), tuple | list):
            raise InputError(f"{path}: `{name}` must be a tuple. One of a single item needs its comma.")
    for implementation in operator.implementations:
        if not isinstance(implementation, Implementation):
            raise InputError(f"{path}: `implementations` takes instances, as in `(YourKernel(),)`.")
        _require(path, implementation, "parameters", "sweep")
    return operator


def _require(path: str, part: object, *attributes: str) -> None:
    if missing := [name for name in attributes if not getattr(part, name, None)]:
        raise InputError(f"{path}: {type(part).__name__} must set `{'`, `'.join(missing)}`.")


def _guarded(path: str, part: object, name: str) -> Callable[..., Any]:
    """Wraps a user's method, so that an exception or a result of the wrong type gives a clear error."""
    method, expected = getattr(part, name), _RETURNS[name]

    def call(*arguments: object) -> object:
        with _naming_the_line(path):
            result = method(*arguments)
        if not isinstance(result, expected):
            wanted = " or ".join(kind.__name__ for kind in expected).replace("NoneType", "None")
            raise InputError(f"{path}: {name}() must return {wanted}, not {type(result).__name__}.")
        return result

    return call


@contextmanager
def _naming_the_line(path: str) -> Iterator[None]:
    """Turns a fault in the user's code into a message that names its line."""
    try:
        yield
    except CktuneError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
