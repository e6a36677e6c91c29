"""Invented records for testing reports. Nothing here was measured."""

import itertools
import math
import random

from cktune.core.params import Config, Params, Problem
from cktune.core.records import (
    Build,
    DeviceId,
    Entrant,
    Header,
    Measurement,
    Race,
    Resources,
    Study,
    Timing,
    Trial,
)
from cktune.store.added_options import ADDED_OPTIONS
from cktune.store.history import History
from cktune.store.writer import LogWriter

GPU = DeviceId("hip", "gfx942", 304, "1002:74a1", "Synthetic GPU")
OTHER_GPU = DeviceId("hip", "gfx90a", 104, "1002:740f", "Another synthetic GPU")
CPU = DeviceId("cpu", "gfx942", 1, "", "host")
BUILD = Build("source-1", "clang 22", "6.3", "6.3.3")
RESOURCES = Resources(registers=48, lds_bytes=64, spill_bytes=0, occupancy=1.0)
MARKUP = "=1+1 <script>window.ran=1</script> [red]x[/] | *b* `c` \x1b[2J ../up\nnext"


def measured(time, margin=0.01):
    return Measurement(time, (time * (1 - margin), time * (1 + margin)), (time,))


def config(tile, **more):
    return tile if isinstance(tile, Config) else Config(tile=tile, **more)


ADDED = ADDED_OPTIONS["smoothquant"]


def study(m=64, n=4096, dtype="bf16", out="int8", **changes):
    fields = {
        "id": 0,
        "at": 1.0,
        "operator": "smoothquant",
        "provider": "native",
        "problem": Problem(m=m, n=n, dtype=dtype, out=out, **ADDED),
        "dimensions": ("m", "n"),
        "defaults": Params(out="int8", **ADDED),
        "timing": Timing("stream", "cold"),
        "build": BUILD,
        "baseline": config(1),
        "total": 4,
        "bytes": 3 * m * n,
        "flops": 0,
        "copy_gbps": 4000.0,
    }
    return Study(**fields | changes)


def trial(tile, time=None, status="ok", margin=0.01, **changes):
    fields = {"study": 0, "at": 2.0, "config": config(tile), "status": status, "resources": RESOURCES}
    return Trial(**fields | {"measurement": None if time is None else measured(time, margin)} | changes)


def race(times, **changes):
    entrants = tuple(Entrant(config(tile), measured(time)) for tile, time in times.items())
    return Race(**{"study": 0, "at": 3.0, "entrants": entrants} | changes)


def history(*records, device=GPU, **changes):
    made = History(device, study(**changes))
    for record in records:
        made.add(record)
    return made


def timed(times, **changes):
    """A finished study: each tile tried, then all raced."""
    return history(*(trial(tile, time) for tile, time in times.items()), race(times), **changes)


def header(run="run", device=GPU, at=0.0, model=None):
    return Header(
        run=run,
        at=at,
        cktune="0.1.0",
        device=device,
        driver="6.3",
        runtime="6.3.3",
        compiler="clang 22",
        seed=0,
        model=model,
    )


def write_log(folder, records, run="run", device=GPU, **changes):
    writer = LogWriter(folder, header(run, device, **changes))
    for record in records:
        writer.append(record)
    writer.close()
    return writer.path


def save(folder, *histories):
    for made in histories:
        run = f"run{len(list(folder.rglob('*.jsonl')))}"
        write_log(folder, [made.study, *made.trials.values(), *made.races], run, made.device)
    return folder


def swept(m=4096, n=8192, **changes):
    """A space in which `vector_n` matters most, `threads` next, and `hint` not at all."""
    noise = random.Random(m)
    times = {
        Config(vector_n=vector, threads=threads, hint=hint): (3 + 3 * m * n / 3.6e6)
        * (1 + 2 / vector - 0.25 + 0.08 * math.log2(threads / 256) ** 2)
        * noise.uniform(1, 1.004)
        for vector, threads, hint in itertools.product((1, 2, 4, 8), (64, 128, 256, 512), (False, True))
    }
    baseline = Config(vector_n=4, threads=128, hint=False)
    return timed(times, m=m, n=n, **{"baseline": baseline, "total": len(times)} | changes)
