"""Builds the rows of a ranking: picks the measurement that counts for each config, and derives figures."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from cktune.core.records import Measurement, Study, Trial
from cktune.store.history import History

Stage = Literal["raced", "eliminated", "waiting"]
"""Whether a config was raced, was eliminated on its screening samples, or still waits for a race."""

_WITHHELD = "time not shown: it was screened below the winner's time in the race, so the two disagree"


@dataclass(slots=True)
class Row:
    """One config's result in a ranking."""

    study: Study
    trial: Trial
    measurement: Measurement | None
    """None for a failure: the time of a wrong kernel is never shown."""
    stage: Stage
    disturbed: bool
    rank: int | None = None
    tied: bool = False
    """Measured well, and still indistinguishable from the winner."""
    noisy: bool = False
    """Too noisy to judge: the times do not say how this row compares with the winner."""
    withheld: bool = False
    """True if the race contradicts this row's screening time, which is then not shown."""
    baseline: "Row | None" = None
    """The row that this one's speedup is measured against."""

    @property
    def is_baseline(self) -> bool:
        return self.baseline is not None and self.baseline.trial is self.trial

    @property
    def shown(self) -> Measurement | None:
        """Returns the measurement that a report may show."""
        return None if self.withheld else self.measurement

    @property
    def reason(self) -> str:
        """Returns why the config failed, or why its time is not shown."""
        return _WITHHELD if self.withheld else self.trial.reason

    @property
    def time_us(self) -> float | None:
        return shown.time_us if (shown := self.shown) else None

    @property
    def baseline_us(self) -> float | None:
        return self.baseline.time_us if self.baseline else None

    @property
    def speedup(self) -> float | None:
        return _ratio(self.baseline_us, self.time_us)

    @property
    def gbps(self) -> float | None:
        return _ratio(self.study.bytes / 1e3, self.time_us)

    @property
    def tflops(self) -> float | None:
        return _ratio(self.study.flops / 1e6, self.time_us)

    @property
    def copy_share(self) -> float | None:
        """Returns the bandwidth reached as a share of the device's measured copy bandwidth."""
        return _ratio(self.gbps, self.study.copy_gbps)

    @property
    def compute_share(self) -> float | None:
        """Returns the TFLOP/s reached as a share of the device's nominal peak."""
        return _ratio(self.tflops, self.study.peak_tflops)

    def slowdown_against(self, winner: "Row") -> float:
        """Returns this row's time divided by the winner's, and at least 1."""
        assert self.measurement and winner.measurement and winner.trial.measurement
        best = winner.measurement.time_us
        if self.stage == "eliminated":
            # If the device was slower during the race, only the winner's own screening time is a fair match.
            best = min(best, winner.trial.measurement.time_us)
        return max(self.measurement.time_us / best, 1.0)


def rows_of(history: History) -> list[Row]:
    """Returns a row for each config, with its time from the race if it was raced, else from screening."""
    races = history.current_races()
    race = races[-1] if races else None
    raced = {entrant.config: entrant.measurement for entrant in race.entrants} if race else {}
    rows = []
    for config, trial in history.trials.items():
        if trial.status not in ("ok", "edge"):
            row = Row(history.study, trial, None, "eliminated", disturbed=False)
        elif race and config in raced:
            row = Row(history.study, trial, raced[config], "raced", race.disturbed)
        else:
            stage: Stage = "eliminated" if race and trial.at <= race.at else "waiting"
            row = Row(history.study, trial, trial.measurement, stage, trial.disturbed)
        rows.append(row)
    return rows


def fastest_first(rows: Iterable[Row]) -> list[Row]:
    """Sorts the timed rows. Lucky screening samples never put an eliminated config ahead of the winner."""
    timed = [(row, row.measurement.time_us) for row in rows if row.measurement]
    providers = {row.study.provider for row, _ in timed}
    floors = {
        name: _eliminated_floor([pair for pair in timed if pair[0].study.provider == name])
        for name in providers
    }

    def place(pair: tuple[Row, float]) -> tuple[float, bool, float, float]:
        row, time = pair
        floor = floors[row.study.provider] if row.stage == "eliminated" else 0.0
        return max(time, floor), row.stage != "raced", time, row.trial.at

    return [row for row, _ in sorted(timed, key=place)]


def _eliminated_floor(timed: list[tuple[Row, float]]) -> float:
    """Returns the least time at which an eliminated config may be sorted, or 0 for no limit.

    If one is faster than the race's winner, screening and race ran under different conditions. Their times
    then cannot be mixed, so all finalists come first. The baseline is ignored: it is raced even if slow.
    """
    raced = [(row, time) for row, time in timed if row.stage == "raced"]
    won_in = min((time for _, time in raced), default=0.0)
    if all(time >= won_in for row, time in timed if row.stage == "eliminated"):
        return 0.0
    return max((time for row, time in raced if row.trial.config != row.study.baseline), default=won_in)


def overlap(first: Measurement, second: Measurement) -> bool:
    """Returns whether the 95% intervals of two measurements overlap."""
    return first.ci_us[0] <= second.ci_us[1] and second.ci_us[0] <= first.ci_us[1]


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None
