"""Reads a kernel file and all that it includes once, so that the bytes that are hashed are those compiled."""

import codecs
import hashlib
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path

from cktune.core.errors import InputError
from cktune.store.files import KERNELS

INCLUDE = KERNELS / "include"
ENTRY_HEADER = "tile/entry.hpp"

_GAP = rb"(?:[ \t]|\\\r?\n|/\*(?:[^*]|\*(?!/))*\*/)*"
_DIRECTIVE = rb"^%b(?:#|%%:)%b(?P<directive>include_next|include|import|embed)\b" % (_GAP, _GAP)
_NAMES_A_FILE = re.compile(
    rb'(?:%b|__has_include%b\()%b(?P<name>"[^"\n]+"|<[^>\n]+>)?' % (_DIRECTIVE, _GAP, _GAP), re.MULTILINE
)
_ASSEMBLER_READS = re.compile(rb'\.(?:incbin|include)\s*\\"')
_REFUSAL = b'error cktune can hash only a file that is named plainly, as in #include "name.hpp". Not: '


def digest(parts: Iterable[bytes | str]) -> str:
    """Returns a hash of the parts, as 16 hex digits."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()[:16]


class Snapshot:
    """A kernel file and every file that it includes under any `#if`, from its folder or the tile library.

    A compiler gets copies, whose `#include` lines name each other, and none of the original folders. So a
    file that is not in the snapshot cannot be read.
    """

    def __init__(self, source: Path) -> None:
        self._folders = (source.parent, INCLUDE)
        self._names: dict[Path, str] = {}
        self._copies: dict[str, bytes] = {}
        self.originals: dict[str, tuple[Path, bytes]] = {}
        """The path and content of each file, by the name of its copy."""
        hashes: dict[str, str] = {}
        entry = self._find(ENTRY_HEADER, self._folders) or INCLUDE / ENTRY_HEADER
        self.source_copy, self.entry_copy = self._copy_name(source), self._copy_name(entry)
        self._pending = [(ENTRY_HEADER, entry), (source.name, source)]
        while self._pending:
            name, path = self._pending.pop()
            if (copy := self._copy_name(path)) not in self._copies:
                text = _read(path)
                # Two folders can each have a header of one name.
                hashes[name] = digest([hashes.get(name, ""), text])
                self.originals[copy] = path, text
                self._copies[copy] = self._copy(path, text)
        self.hashes = dict(sorted(hashes.items()))
        """Each file's hash, by its name in the `#include` line, so that the install path has no effect."""

    def write(self, folder: Path) -> None:
        for name, text in self._copies.items():
            (folder / name).write_bytes(text)

    def _copy_name(self, path: Path) -> str:
        return self._names.setdefault(path.resolve(), f"cktune-{len(self._names)}.hpp")

    def _copy(self, path: Path, text: bytes) -> bytes:
        """Returns the text to compile for a file. The compiler's messages give the original's lines."""
        quoted = re.sub(rb'["\\]', rb"\\\g<0>", bytes(path))
        body = _NAMES_A_FILE.sub(
            lambda found: self._redirect(path, found), text.removeprefix(codecs.BOM_UTF8)
        )
        return b'#line 1 "%b"\n%b' % (quoted, body)

    def _redirect(self, path: Path, found: re.Match[bytes]) -> bytes:
        """Points an `#include` or `__has_include` at the copy of its file, and queues that file.

        One that cannot be followed becomes an error, which the compiler reports unless an `#if` skips it.
        """
        text, start = found.string, found.start()
        if found["directive"] and not (found["directive"] == b"include" and found["name"]):
            split = found.start("directive")
            return text[start:split] + _REFUSAL + text[split : found.end()]
        if not found["name"]:
            return found[0] + b"cktune_needs_a_name_in_quotes "
        name, before = os.fsdecode(found["name"][1:-1]), text[start : found.start("name")]
        beside = [path.parent] if found["name"].startswith(b'"') else []
        if included := self._find(name, (*beside, *self._folders)):
            self._pending.append((name, included))
            return before + b'"%b"' % self._copy_name(included).encode()
        if name.startswith("/") or ".." in Path(name).parts:
            # It would lead out of the copies' folder, perhaps to a file that is made later.
            return before + b'"missing: %b"' % os.fsencode(name)
        return found[0]

    @staticmethod
    def _find(name: str, folders: Iterable[Path]) -> Path | None:
        return next(filter(os.path.isfile, (folder / name for folder in folders)), None)


class Sources:
    """The sources of one run or one loaded export, each as it was when first used. Safe across threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._snapshots: dict[Path, Snapshot] = {}
        self._stamps: dict[Path, tuple[int, ...]] = {}

    def snapshot(self, source: Path) -> Snapshot:
        with self._lock:
            if source not in self._snapshots:
                self._snapshots[source] = Snapshot(source)
            return self._snapshots[source]

    def read_in_place(self, header: Path) -> bytes:
        """Reads a header of a library that is too big to copy, and notes it for `require_unchanged`."""
        self._stamps.setdefault(header, _stamp(header))
        return header.read_bytes()

    def require_unchanged(self) -> None:
        """Raises if a header has been written to since `read_in_place` first read it."""
        for header, stamp in self._stamps.copy().items():
            if _stamp(header) != stamp:
                raise InputError(
                    f"{header} changed while it was in use. Run again, or load the export again."
                )


def _read(path: Path) -> bytes:
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the kernel source {path}: {error.strerror}.") from error
    if _ASSEMBLER_READS.search(text):
        raise InputError(f"{path} has the assembler read a file, which cannot be hashed. Use #include.")
    return text


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
