"""Finds and hashes everything that a kernel file includes."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from cktune.core.errors import InputError
from cktune.store.files import KERNELS

INCLUDE = KERNELS / "include"

_QUOTED_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def digest(parts: Iterable[bytes | str]) -> str:
    """Returns a hash of the parts, as 16 hex digits."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()[:16]


def source_hashes(source: Path, include_folders: Iterable[Path] = ()) -> dict[str, str]:
    """Returns the hash of `source` and of each file that it includes in quotes, under any `#if`.

    The keys are the names in the `#include` lines, so the result does not depend on the install folder.
    """
    folders = (source.parent, INCLUDE, *include_folders)
    hashes: dict[str, str] = {}
    seen: set[Path] = set()
    pending = [("tile/entry.hpp", INCLUDE / "tile/entry.hpp"), (source.name, source)]
    while pending:
        name, path = pending.pop()
        if path in seen:
            continue
        seen.add(path)
        try:
            text = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the kernel source {path}: {error.strerror}.") from error
        # Two folders can each have a header of one name.
        hashes[name] = digest([hashes.get(name, ""), text])
        for included in map(bytes.decode, _QUOTED_INCLUDE.findall(text)):
            candidates = (folder / included for folder in (path.parent, *folders))
            if found := next(filter(Path.is_file, candidates), None):
                pending.append((included, found.resolve()))
    return dict(sorted(hashes.items()))
