"""Writes and reads a bundle: a folder with an export and the exact code objects that were timed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from cktune.build.cache import cache_folder
from cktune.build.sources import digest
from cktune.core.best import Best, Entry
from cktune.core.errors import InputError
from cktune.core.plan import CodeObject, Kernel
from cktune.core.records import PYTHON
from cktune.store.best import dump_best
from cktune.store.files import KERNELS, expand_user, write_atomically

EXPORT = "best.json"
OBJECTS = "code-objects"


def export_file(path: Path) -> Path:
    """Returns the export file for `path`, which is either that file or a bundle's folder."""
    path = expand_user(path)
    return path / EXPORT if path.is_dir() else path


def write_bundle(best: Best, folder: Path) -> int:
    """Writes a bundle and returns the number of objects. Nothing is written unless all are found."""
    folder = expand_user(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --bundle a folder.")
    files = _timed_objects(best.entries)
    for name, image in files.items():
        write_atomically(folder / OBJECTS / name, image)
    write_atomically(folder / EXPORT, dump_best(best))
    # Delete an earlier bundle's objects. Only those files are named by the digest of their content.
    for path in (folder / OBJECTS).glob("*"):
        if path.name not in files and path.is_file() and digest([path.read_bytes()]) == path.stem:
            path.unlink()
    return len(files)


def _timed_objects(entries: Sequence[Entry]) -> dict[str, bytes]:
    """Returns the entries' code objects by file name, from the cache or the precompiled ones."""
    wanted: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        wanted[entry.device.arch].update(entry.objects)
    found: dict[str, tuple[str, bytes]] = {}
    for arch, digests in wanted.items():
        cached = (path for path in cache_folder().glob(f"{arch}/*/*") if path.stem in digests)
        for path in (*cached, *KERNELS.glob(f"*/{arch}-*")):
            if (name := digest([image := path.read_bytes()])) in digests:
                found[name] = f"{name}{path.suffix}", image
    for entry in entries:
        # Python has no objects of ours. Its entry names its packages instead.
        if not (entry.objects or entry.build.compiler == PYTHON) or not set(entry.objects) <= set(found):
            raise InputError(
                f"The code that was timed for {entry.operator} on {entry.device.label} is not in the cache "
                f"{cache_folder()}. Export where it was tuned, or time it here with `cktune run --from`."
            )
    return dict(found.values())


class Bundle:
    """The code objects of a bundle. It reads them on demand, and writes nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = {path.stem: path for path in folder.iterdir()}
        self._objects: dict[str, CodeObject] = {}

    @classmethod
    def beside(cls, export: Path) -> "Bundle | None":
        """Returns the bundle that the export file belongs to, or None if it is not in one."""
        folder = export.resolve().with_name(OBJECTS)
        return cls(folder) if export.name == EXPORT and folder.is_dir() else None

    def find(self, kernel: Kernel, digests: Iterable[str]) -> CodeObject | None:
        """Returns the first object of `digests` that holds `kernel`, or None.

        Searching for the symbol is enough, since it ends in a hash of all the kernel's constants.
        """
        symbol = kernel.symbol.encode()
        return next((code for code in map(self._object, digests) if symbol in code.image), None)

    def _object(self, name: str) -> CodeObject:
        if name not in self._objects:
            try:
                image = self._files[name].read_bytes()
            except (KeyError, OSError):
                image = b""
            if digest([image]) != name:
                raise InputError(f"{self._folder / name} is missing or damaged. Copy the whole bundle again.")
            self._objects[name] = CodeObject(name, image, {})
        return self._objects[name]
