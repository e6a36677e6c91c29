"""Puts the mutants of one operator through cktune's check, and says what became of each."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from cktune.bench import harness
from cktune.bench.server import BenchServer, Setup
from cktune.build.builder import Builder
from cktune.build.toolchain import CompileError
from cktune.core.plan import CodeObject, Kernel
from cktune.spec.operator import Operator
from mutation.compiler import Compiler
from mutation.generate import Mutant
from mutation.isolation import TIMEOUT, Died, isolated
from mutation.other_inputs import Output, other_cases, outputs_of
from mutation.table import Entry, Subject
from mutation.trials import Trial, check_trials, trials_at

Code = Mapping[Kernel, CodeObject]

# The seed of `cktune run` and `cktune check`.
_CHECK_SEED = 0
# A mutant hangs if it takes this many times as long as the original, and a second more.
_SLOWDOWN = 3
_ORIGINAL_SECONDS = 600


@dataclass
class Verdict:
    fate: str
    """`invalid`, `timed out`, or `killed` and perhaps where. For a survivor `same code`, `same bits`,
    `within bounds` or `missed`."""
    detail: str = ""
    harmless: list[str] = field(default_factory=list)
    """The tuning sizes at which a killed mutant passes, and is right on other inputs too."""
    escapes: list[str] = field(default_factory=list)
    """The tuning sizes at which it passes, though it is wrong on other inputs. It would be exported."""


class Judge:
    def __init__(self, operator: Operator, entry: Entry, compiler: Compiler) -> None:
        self._operator, self._subjects, self._compiler = operator, entry.subjects, compiler
        self._check_trials = [t for subject in entry.subjects for t in check_trials(operator, subject)]
        self._tuning_trials = [
            trial for s in entry.subjects for trial in trials_at(operator, s, [s.one_row, s.ordinary])
        ]
        if len(self._tuning_trials) != 2 * len(entry.subjects):
            raise ValueError(f"A config of {operator.name} is not valid at its own sizes.")
        self._cases = cache(lambda trial: other_cases(trial, entry.distorted))
        self._original_seconds: dict[tuple[str, bool], float] = {}
        self._expected = cache(lambda t: self._outputs(t, self._original(t), _ORIGINAL_SECONDS))

    def judge(self, mutant: Mutant) -> Verdict:
        try:
            return self._judge(mutant)
        except CompileError as error:
            return Verdict("invalid", str(error).partition("error: ")[2].partition("\n")[0])

    def kills_at(self, mutant: Mutant, size: str, changes: Mapping[str, Any]) -> str | None:
        """Returns how the check kills the mutant at this size, with these changes to each subject."""
        subjects = (replace(subject, **changes) for subject in self._subjects)
        trials = [trial for subject in subjects for trial in trials_at(self._operator, subject, [size])]
        for trial, code in self._changed(mutant, trials):
            # At a million rows the whole check takes minutes, and an overflow shows in its first pass.
            for first_pass_only in (True, False):
                if (fault := self._fault(trial, code, first_pass_only)) not in (None, TIMEOUT):
                    return f"{trial}: {fault}"
        return None

    def _judge(self, mutant: Mutant) -> Verdict:
        for fate, trials in {"killed": self._check_trials, "killed when tuned": self._tuning_trials}.items():
            for trial, code in self._changed(mutant, trials):
                if fault := self._fault(trial, code):
                    # The limit is far below a run's, so a mutant that meets it may be only slow.
                    verdict = Verdict("timed out" if fault == TIMEOUT else fate, f"{trial}: {fault}")
                    return self._tune(mutant, trial.subject, verdict)
        verdict, tuned = Verdict("same code"), list(self._changed(mutant, self._tuning_trials))
        for trial, code in tuned or self._changed(mutant, self._check_trials):
            compared = self._compare(trial, code)
            if compared.fate == "missed":
                return compared
            if verdict.fate != "within bounds":
                verdict = compared
        return verdict

    def _tune(self, mutant: Mutant, subject: Subject, verdict: Verdict) -> Verdict:
        """Notes the tuning sizes at which a config that is known to be wrong passes."""
        for trial, code in self._changed(mutant, [t for t in self._tuning_trials if t.subject is subject]):
            if not self._fault(trial, code):
                compared = self._compare(trial, code)
                (verdict.escapes if compared.fate == "missed" else verdict.harmless).append(compared.detail)
        return verdict

    def _changed(self, mutant: Mutant, trials: Iterable[Trial]) -> Iterator[tuple[Trial, Code]]:
        """Yields the trials whose code the mutant changes. It compiles each only when it is asked for."""
        reach = self._compiler.reach
        # A constant or an `if constexpr` can change a kernel that has no code from that line.
        line = mutant.text.splitlines()[mutant.lines[0] - 1]
        anywhere = "constexpr" in line or not any(
            reach(mutant, kernel, t.target)[0] for t in self._check_trials for kernel in t.plan.kernels
        )
        for trial in trials:
            original = self._original(trial)
            code = {
                kernel: self._compiler.mutated(mutant, kernel, trial.target)
                if reach(mutant, kernel, trial.target)[anywhere]
                else image
                for kernel, image in original.items()
            }
            if code != original:
                yield trial, code

    def _original(self, trial: Trial) -> Code:
        return {kernel: self._compiler.original(kernel, trial.target) for kernel in trial.plan.kernels}

    def _fault(self, trial: Trial, code: Code, first_pass_only: bool = False) -> str | None:
        limit = _SLOWDOWN * self._check_original(trial, first_pass_only) + 1
        try:
            return _check(trial, code, limit, first_pass_only)[0]
        except Died as death:
            return str(death)

    def _check_original(self, trial: Trial, first_pass_only: bool) -> float:
        """Checks once that the unchanged kernel passes this trial, and returns the CPU time."""
        key = str(trial), first_pass_only
        if key not in self._original_seconds:
            fault, seconds = _check(trial, self._original(trial), _ORIGINAL_SECONDS, first_pass_only)
            if fault:
                raise RuntimeError(f"The kernel fails with no mutation, at {trial}: {fault}")
            self._original_seconds[key] = seconds
        return self._original_seconds[key]

    def _compare(self, trial: Trial, code: Code) -> Verdict:
        """Compares a mutant that passed with the original, on other inputs."""
        expected, seconds = self._expected(trial)
        try:
            outputs, _ = self._outputs(trial, code, 10 * (_SLOWDOWN * seconds + 1))
        except Died as death:
            return Verdict("missed", f"{trial}: {death}")
        # Where the original is out of bounds too, the distortion has left the operator's domain.
        if wrong := [name for name, o in outputs.items() if expected[name].within_bounds > o.within_bounds]:
            return Verdict("missed", f"{trial}: wrong with {'; '.join(wrong)}")
        return Verdict("same bits" if outputs == expected else "within bounds", str(trial))

    def _outputs(self, trial: Trial, code: Code, seconds: float) -> tuple[dict[str, Output], float]:
        cases = self._cases(trial)
        return isolated(lambda: outputs_of(trial, code, cases), seconds)


class _FirstPassDone(Exception):
    """Ends a check whose first pass found nothing."""


def _stop() -> None:
    raise _FirstPassDone


def _check(trial: Trial, code: Code, seconds: float, first_pass_only: bool) -> tuple[str | None, float]:
    """Does what a worker does for a trial. Returns what was wrong, and the CPU time."""
    server = _server(trial.target.arch, first_pass_only)

    def check() -> str | None:
        _load(server, code)
        server.set_up(Setup(trial.operator, trial.problem, _CHECK_SEED, None))
        try:
            # No edge case is left out: the native kernels accept the optional ones too.
            result = server.check(trial.plan)
        except _FirstPassDone:
            return None
        return None if result.status == "ok" else f"{result.status}: {result.reason}"

    return isolated(check, seconds)


@cache
def _server(arch: str, first_pass_only: bool) -> BenchServer:
    server = BenchServer(on_progress=_stop) if first_pass_only else BenchServer()
    with Builder(server.open(f"cpu:{arch}", check_busy=False).target, host=True) as builder:
        builder.request(harness.all_kernels())
        _load(server, {kernel: builder.get(kernel) for kernel in harness.all_kernels()})
    return server


def _load(server: BenchServer, code: Code) -> None:
    server.load(list(code.values()), {kernel: image.digest for kernel, image in code.items()})
