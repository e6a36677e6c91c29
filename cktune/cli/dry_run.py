"""`cktune run --dry-run`."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import typer

from cktune.api.dry_run import forecast
from cktune.cli.console import output, warn
from cktune.devices.targets import find_target
from cktune.reporting.labels import count
from cktune.tuning.settings import CPU_BUDGET, RunSettings
from cktune.workers.pool import parse_devices
from cktune.workers.runner import Station
from cktune.workloads.selection import Selection
from cktune.workloads.support import within_reach


def dry_run(selections: Sequence[Selection], settings: RunSettings, arch: str | None, as_json: bool) -> None:
    """For a GPU of the architecture `arch`, or else for the run's device."""
    if arch:
        target, emulated = find_target(arch), False
    else:
        with Station(parse_devices(settings.device)[0].replace(":all", ":0")) as station:
            target, emulated = station.description.target, station.description.identity.emulated
    selections = within_reach(selections, target, warn, emulated=emulated)
    found = forecast(selections, target, settings.cache, emulated=emulated)
    total = sum(prospect.configs for prospect in found.prospects)
    if as_json:
        sizes = [asdict(prospect) for prospect in found.prospects]
        counts = {"measured": 0, "reused": 0, "failed": 0, "total": total}
        typer.echo(json.dumps({**counts, "target": target.arch, "seconds": found.seconds, "sizes": sizes}))
        return
    place = f"the cpu device, emulating {target.arch}" if emulated else target.arch
    lines = [f"{prospect.label}: {count(prospect.configs, 'config')}" for prospect in found.prospects]
    lines.append(
        f"{count(total, 'config')} at {count(len(found.prospects), 'size')} on {place}; "
        f"{count(found.kernels, 'kernel')} to compile."
    )
    lines.append(f"Expected time: about {_spell(found.seconds)}, less where trials are logged already.")
    if (budget := settings.budget or (CPU_BUDGET if emulated else None)) and budget < found.seconds:
        lines.append(f"The budget ends the run after {_spell(budget)}.")
    output().print(*lines, "Nothing was run.", sep="\n", soft_wrap=True)


def _spell(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
