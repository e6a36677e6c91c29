"""The user's cache of code objects. Files are named by their content, so runs can share it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path
from pydantic import TypeAdapter, ValidationError

from cktune.build.sources import digest
from cktune.build.toolchain import Toolchain
from cktune.core.errors import InputError
from cktune.core.plan import CodeObject, Usage
from cktune.store.files import write_atomically

_INDEX = TypeAdapter(dict[str, Usage | None])


def cache_folder() -> Path:
    return Path(os.environ.get("CKTUNE_CACHE") or user_cache_path("cktune")).expanduser()


class CacheDirectory:
    """The cache's folder for the objects built from one source by one toolchain."""

    def __init__(self, toolchain: Toolchain, source: Path, precompiled: Iterable[CodeObject] = ()) -> None:
        self._suffix = toolchain.suffix
        self._folder = (
            cache_folder() / toolchain.target.arch / f"{source.stem}-{toolchain.fingerprint(source)}"
        )
        self._objects = {symbol: code for code in precompiled for symbol in code.usage}
        self._indexed: dict[str, tuple[str, dict[str, Usage | None]]] = {}
        self._seen: set[Path] = set()

    def refresh(self) -> None:
        """Reads the index files added since the last refresh, by this run or another."""
        for path in sorted(set(self._folder.glob("*.json")) - self._seen):
            try:
                usage = _INDEX.validate_json(path.read_bytes())
            except (OSError, ValidationError):
                continue
            self._seen.add(path)
            self._indexed |= dict.fromkeys(usage, (path.stem, usage))

    def find(self, symbol: str) -> CodeObject | None:
        """Returns an object that holds the kernel `symbol`, or None if no intact one is known."""
        if symbol not in self._objects and (entry := self._indexed.pop(symbol, None)):
            name, usage = entry
            try:
                image = (self._folder / f"{name}{self._suffix}").read_bytes()
            except OSError:
                return None
            if digest([image]) == name:
                self._remember(CodeObject(name, image, usage))
            else:
                # Delete the index, so that the damaged object is never picked over its replacement.
                with suppress(OSError):
                    (self._folder / f"{name}.json").unlink()
        return self._objects.get(symbol)

    def add(self, code: CodeObject) -> None:
        try:
            # Write the index last, so that any run that sees it also finds the object.
            write_atomically(self._folder / f"{code.digest}{self._suffix}", code.image)
            write_atomically(self._folder / f"{code.digest}.json", _INDEX.dump_json(dict(code.usage)))
        except InputError as error:
            raise InputError(f"{error} CKTUNE_CACHE says where compiled kernels are kept.") from error
        self._remember(code)

    def _remember(self, code: CodeObject) -> None:
        for symbol in code.usage:
            self._objects.setdefault(symbol, code)
