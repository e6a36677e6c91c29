"""Loads and saves the code objects that ship beside their source, with a manifest of their inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from cktune.build.amd_metadata import read_usage
from cktune.build.clang import AmdClang
from cktune.build.sources import digest
from cktune.build.toolchain import Toolchain
from cktune.core.plan import CodeObject
from cktune.store.files import write_atomically

MANIFEST = "manifest.json"
KERNELS_PER_FILE = 64


@dataclass(frozen=True)
class ManifestEntry:
    """The precompiled objects of one target, and the compiler, flags and sources that built them."""

    compiler: str
    flags: str
    sources: dict[str, str]
    objects: dict[str, str]
    """Each file's digest."""


_MANIFEST = TypeAdapter(dict[str, ManifestEntry])


def load_precompiled(toolchain: Toolchain, source: Path) -> list[CodeObject]:
    """Returns the shipped objects of `source` that are intact and match the compiler, flags and sources."""
    entry = _read_manifest(source.parent).get(toolchain.target.arch) if type(toolchain) is AmdClang else None
    if entry is None or entry != _manifest_entry(toolchain, source, entry.objects):
        return []
    files = {source.parent / name: expected for name, expected in entry.objects.items()}
    images = {expected: path.read_bytes() for path, expected in files.items() if path.is_file()}
    return [
        CodeObject(name, image, read_usage(image))
        for name, image in images.items()
        if digest([image]) == name
    ]


def save_precompiled(toolchain: Toolchain, source: Path, objects: Sequence[CodeObject], folder: Path) -> None:
    """Replaces one target's objects in `folder`."""
    arch = toolchain.target.arch
    files = {f"{arch}-{number}{toolchain.suffix}": code for number, code in enumerate(objects)}
    for name, code in files.items():
        write_atomically(folder / name, code.image)
    for path in folder.glob(f"{arch}-*{toolchain.suffix}"):
        if path.name not in files:
            path.unlink()
    entry = _manifest_entry(toolchain, source, {name: code.digest for name, code in files.items()})
    manifest = dict(sorted((_read_manifest(folder) | {arch: entry}).items()))
    write_atomically(folder / MANIFEST, _MANIFEST.dump_json(manifest, indent=1) + b"\n")


def _manifest_entry(toolchain: Toolchain, source: Path, objects: Mapping[str, str]) -> ManifestEntry:
    return ManifestEntry(
        toolchain.compiler, " ".join(toolchain.flags), toolchain.sources(source), dict(objects)
    )


def _read_manifest(folder: Path) -> dict[str, ManifestEntry]:
    try:
        return _MANIFEST.validate_json((folder / MANIFEST).read_bytes())
    except (OSError, ValidationError):
        return {}
