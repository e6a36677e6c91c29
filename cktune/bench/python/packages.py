"""Imports a Python implementation's packages in a worker, and says which they are."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from cktune.build.sources import digest
from cktune.core.errors import CktuneError, DeviceError, one_line_of
from cktune.core.params import Problem
from cktune.devices.device import DeviceInfo
from cktune.spec.python import Inspection, PythonImplementation, unmet_requirement

_TORCH = "torch>=2.6"


def import_packages(implementations: Sequence[PythonImplementation], *, emulated: bool) -> None:
    """Imports what it can. `inspect` reports the rest, for the implementation that needs it."""
    for implementation in implementations:
        with suppress(DeviceError):
            _import(implementation, emulated)
    if "torch" in sys.modules and not emulated:
        # A function may import Triton only when it is called, too late to have its kernels compiled ahead.
        with suppress(ImportError):
            from triton.runtime.cache import triton_key

            # It hashes all of Triton once for each process, unless that was forked afterwards.
            triton_key()


def inspect(
    implementation: PythonImplementation, problems: Sequence[Problem], device: DeviceInfo
) -> Inspection:
    """Raises DeviceError if the implementation's packages are missing, or cannot use this device."""
    emulated = device.identity.emulated
    packages = _import(implementation, emulated)
    torch = sys.modules.get("torch")
    if torch and not emulated and not getattr(torch.version, device.identity.kind):
        build = "ROCm" if device.identity.kind == "hip" else "CUDA"
        raise DeviceError(
            f"torch {torch.__version__} cannot use {device.name}. Install its build for {build}"
        )
    try:
        if torch and not emulated:
            torch.cuda.set_device(int(device.name.partition(":")[2]))
        details = {problem: implementation.details(problem, device.target) for problem in problems}
    except CktuneError:
        raise
    except Exception as error:
        raise DeviceError(
            f"{packages} failed on {device.name} with {one_line_of(error)}. Check that it runs there"
        ) from error
    return Inspection(packages, {problem: found for problem, found in details.items() if found})


def _import(implementation: PythonImplementation, emulated: bool) -> str:
    """Returns the versions of the packages that it has imported, and a hash of its modules' files."""
    requirements = [*implementation.requirements, *([] if emulated else [_TORCH])]
    if unmet := unmet_requirement(requirements):
        raise DeviceError(unmet)
    names = [Requirement(text).name for text in requirements]
    try:
        modules = [*implementation.modules(), *map(__import__, names)]
    except CktuneError:
        raise
    except Exception as error:
        raise DeviceError(
            f"{_versions(names)} cannot be imported: {one_line_of(error)}. Install what it lacks, or the "
            "version that cktune's docs name"
        ) from error
    files = sorted({module.__name__: getattr(module, "__file__", None) for module in modules}.items())
    contents = [Path(file).read_bytes() for _, file in files if file]
    roots = [module.__name__.partition(".")[0] for module in modules]
    # PyTorch compiles through Triton.
    roots += ["triton"] if "torch" in roots else []
    return f"{_versions(roots)} (files {digest(contents)[:8]})".lstrip()


def _versions(names: Sequence[str]) -> str:
    """Returns the installed version of each package that has one, as in `torch 2.11.0, triton 3.6.0`."""
    found = {name: _version(name) for name in sorted(names)}
    return ", ".join(f"{name} {version}" for name, version in found.items() if version)


def _version(name: str) -> str | None:
    # ROCm's Triton is imported as `triton`, but installed under other names.
    for distribution in (name, f"{name}-rocm", f"pytorch-{name}-rocm"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(distribution)
    return getattr(sys.modules.get(name), "__version__", None)
