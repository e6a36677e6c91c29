"""Finds the headers of Composable Kernel Tile."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from cktune.build.rocm import rocm_root
from cktune.core.errors import InputError

_VARIABLE = "CK_PATH"
_AITER_PACKAGES = ("aiter_meta", "aiter")
_IN_AITER = "3rdparty/composable_kernel"


def find_ck_headers(ck_include: str | Path | None = None) -> Path:
    """Returns the folder that holds `ck_tile/`. One that the user names never falls back on another."""
    if ck_include is not None:
        return _named("--ck-include", ck_include)
    if named := os.environ.get(_VARIABLE):
        return _named(_VARIABLE, named)
    if found := next(filter(None, map(_include_folder, _installed())), None):
        return found
    raise InputError(
        "CK Tile's headers were not found in ROCm or AITER. Get them with "
        "`git clone --depth 1 https://github.com/ROCm/composable_kernel`, "
        "and give that folder to --ck-include or CK_PATH."
    )


def _named(setting: str, folder: str | Path) -> Path:
    if found := _include_folder(Path(folder).expanduser()):
        return found
    raise InputError(
        f"{setting} is {folder}, which has no ck_tile/core.hpp. Name a checkout of CK, or its include folder."
    )


def _installed() -> Iterator[Path]:
    yield rocm_root()
    # Importing AITER would import PyTorch and start compiling, so it is only located.
    for package in _AITER_PACKAGES:
        spec = importlib.util.find_spec(package)
        for location in map(Path, (spec and spec.submodule_search_locations) or ()):
            yield location / _IN_AITER
            # An editable install is a checkout, with CK beside the package.
            yield location.parent / _IN_AITER


def _include_folder(folder: Path) -> Path | None:
    folder = folder.resolve()
    candidates = (folder, folder / "include", *([folder.parent] if folder.name == "ck_tile" else []))
    return next((path for path in candidates if os.access(path / "ck_tile" / "core.hpp", os.R_OK)), None)
