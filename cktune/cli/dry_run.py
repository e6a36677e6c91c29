"""`cktune run --dry-run`."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import typer

from cktune.api.dry_run import estimate_run, obstacles
from cktune.cli.console import output, warn
from cktune.devices.targets import find_target
from cktune.reporting.labels import count
from cktune.tuning.settings import CPU_BUDGET, RunSettings
from cktune.workers.pool import parse_devices
from cktune.workers.runner import DeviceRunner
from cktune.workloads.limits import rounded
from cktune.workloads.selection import Selection, assumptions
from cktune.workloads.support import drop_unsupported


def dry_run(selections: Sequence[Selection], settings: RunSettings, arch: str | None, as_json: bool) -> None:
    """Prints the estimate for a GPU of the architecture `arch`, or else for the run's device."""
    if arch:
        device, target, emulated = None, find_target(arch), False
    else:
        with DeviceRunner(parse_devices(settings.device)[0].removesuffix(":all")) as runner:
            device = runner.description
        target, emulated = device.target, device.identity.emulated
    selections = drop_unsupported(selections, target, warn, emulated=emulated)
    found = estimate_run(selections, target, settings, emulated=emulated)
    if device and not settings.ray:
        for obstacle in obstacles(selections, device, settings):
            warn(obstacle)
    total = sum(estimate.configs for estimate in found.problems)
    sampled = any(estimate.sampled for estimate in found.problems)
    if as_json:
        sizes = [asdict(estimate) for estimate in found.problems]
        counts = {"measured": 0, "reused": 0, "failed": 0, "total": total}
        run = {"target": target.arch, "seconds": found.seconds, "assumed": assumptions(selections)}
        typer.echo(json.dumps({**counts, **run, "sizes": sizes}))
        return
    place = f"the cpu device, emulating {target.arch}" if emulated else target.arch
    lines = [f"{each.label}: {_count(each.configs, 'config', each.sampled)}" for each in found.problems]
    lines.append(
        f"{_count(total, 'config', sampled)} at {count(len(found.problems), 'size')} on {place}; "
        f"{_count(found.kernels, 'kernel', found.kernels_sampled)} to compile."
    )
    if sampled or found.kernels_sampled:
        lines.append('A count after "about" is estimated from a random sample.')
    lines.append(f"Expected time: about {_spell(found.seconds)}, less where trials are logged already.")
    if (budget := settings.budget or (CPU_BUDGET if emulated else None)) and budget < found.seconds:
        lines.append(f"The budget ends the run after {_spell(budget)}.")
    output().print(*lines, "Nothing was run.", sep="\n", soft_wrap=True)


def _count(number: int, noun: str, sampled: bool) -> str:
    return f"about {count(rounded(number), noun)}" if sampled else count(number, noun)


def _spell(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
