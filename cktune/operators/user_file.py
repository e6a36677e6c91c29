"""Loads a user's operator, or their implementation of a built-in one, from a Python file."""

import inspect
import linecache
import sys
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cache, partial
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from cktune.build.sources import digest
from cktune.core.errors import InputError
from cktune.operators.user_checks import complete_operator, guard_methods, naming_the_line, require_attributes
from cktune.spec.operator import Implementation, Operator
from cktune.spec.python import PythonImplementation
from cktune.store.files import expand_user

MAX_FILE_BYTES = 1 << 20

Parts = Sequence[Operator | Implementation]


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
    operator = complete_operator(path, getattr(module, "OPERATOR", None))
    with naming_the_line(path):
        return _adopt(_operator_parts, module, source, [operator, *operator.implementations])


@cache
def _provider_parts(path: str, source: bytes) -> Parts:
    module = _execute(path, source)
    implementation = getattr(module, "IMPLEMENTATION", None)
    if not isinstance(implementation, Implementation):
        raise InputError(f"{path} defines no implementation. End it with `IMPLEMENTATION = implement(...)`.")
    require_attributes(path, implementation, "parameters", "sweep")
    with naming_the_line(path):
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
    with naming_the_line(path):
        code = compile(source, path, "exec")
        # Triton reads a kernel's text through here. It must get the text that was hashed, on any node.
        linecache.cache[path] = (len(source), None, decode_source(source).splitlines(keepends=True), path)
        exec(code, vars(module))
    return module


def _adopt(load: Callable[[str, bytes], Parts], module: ModuleType, source: bytes, parts: Parts) -> Parts:
    """Gives the objects of a user's file checked methods and the file's hash, and makes them picklable."""
    path = str(module.__file__)
    files = (Path(getattr(each, "__file__", None) or "") for each in modules_used(vars(module)))
    beside = [file.read_bytes() for file in files if file.parent == Path(path).parent and file != Path(path)]
    for index, part in enumerate(parts):
        guard_methods(path, part)
        # These objects are keys of dictionaries, and `@dataclass` removes a class's hash.
        if not isinstance(part, Hashable):
            type(part).__hash__ = object.__hash__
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
