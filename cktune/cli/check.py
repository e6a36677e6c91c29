"""`cktune check`."""

from collections import Counter

import typer

from cktune.cli import options
from cktune.cli.console import note, output, warn

_FAILURES_SHOWN = 20


def check(
    operator: options.AnyOperator = None,
    sizes: options.Sizes = None,
    dtype: options.Dtype = None,
    option: options.Options = None,
    param: options.Params = None,
    sweep: options.SweepFile = None,
    max_configs: options.MaxConfigs = None,
    provider: options.Provider = None,
    ck_include: options.CkInclude = None,
    device: options.DeviceName = "auto",
    seed: options.Seed = 0,
    timeout: options.Timeout = "60s",
) -> None:
    """Check configs against NumPy; by default all, on small, awkward sizes.

    With no operator it covers them all, tries the timers too, and ends with a summary of this machine.
    """
    from cktune.api.check import Check
    from cktune.api.durations import read_seconds
    from cktune.api.select import select
    from cktune.api.self_test import self_test
    from cktune.cli.progress import Meter, RunDisplay
    from cktune.reporting.labels import one_line
    from cktune.workers.runner import DeviceRunner
    from cktune.workloads.support import drop_unsupported

    request = options.read_request(
        operator, sizes, dtype, option, param, sweep, max_configs, provider, ck_include
    )
    selections = select(request, note)
    tally: dict[str, Counter[str]] = {}
    shown = failed = 0
    with DeviceRunner(device, timeout=read_seconds("--timeout", timeout)) as runner:
        RunDisplay().device_opened(device, runner.description)
        opened = runner.description
        selections = drop_unsupported(selections, opened.target, warn, emulated=opened.identity.emulated)
        checks = Check(selections, runner, seed, warn)
        with Meter(len(checks)) as meter:
            for result in checks:
                outcome = "known fault" if result.known_fault else result.status
                tally.setdefault(f"{result.operator} ({result.provider})", Counter())[outcome] += 1
                failed += not result.passed
                meter.advance(f"{result.operator} {result.problem}, {failed} failed")
                if result.status != "ok" and (shown := shown + 1) <= _FAILURES_SHOWN:
                    lines = [
                        f"  {result.config}",
                        *(f"  {one_line(line)}" for line in result.reason.splitlines()),
                    ]
                    output().print(
                        f"{outcome}: {result.operator} {result.problem}", *lines, sep="\n", soft_wrap=True
                    )
        findings = [] if operator else list(self_test(runner, selections[0]))
    if findings:
        output().print("Summary:")
    for finding in findings:
        mark = "" if finding.passed else "FAILED: "
        output().print(f"{finding.subject}: {mark}{one_line(finding.text)}", soft_wrap=True)
    for name, counts in tally.items():
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        output().print(f"{name}: {outcomes}")
    if failed or not all(finding.passed for finding in findings):
        raise typer.Exit(1)
