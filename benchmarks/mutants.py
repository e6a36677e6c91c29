"""Measures the check: how many small faults, planted in cktune's own kernels, does it catch?

    python benchmarks/mutants.py [OPERATOR...] [--seed 0] [--fresh]

`widening` and `feeds` name no operator, but parts of the tile library's block GEMM.

Each mutant runs on the cpu device, with the configs of mutation/table.py that instantiate its line: first at
the sizes of `cktune check`, then at a one-row and an ordinary tuning size. Wherever it passes, it is compared
with the original on other inputs. The exit status is 1 if a wrong mutant would be exported, or if a survivor
has neither the original's code nor an entry in mutation/survivors.toml.

Code and verdicts are kept in --folder. After a change to the check, a rerun judges only the mutants that were
not killed everywhere. --fresh judges all, as a change that could weaken the check needs.
"""

import argparse
import inspect
import json
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from mutation.compiler import Compiler, library_files, short_name, source_files
from mutation.generate import Mutant, mutants_of, shuffled
from mutation.judge import Judge, Verdict
from mutation.table import OPERATORS, Entry

import cktune
from cktune.build.sources import INCLUDE, digest
from cktune.operators.registry import find_operator
from cktune.spec.fingerprint import code_hash
from cktune.spec.operator import Operator
from cktune.store.files import write_atomically

SURVIVORS = {
    entry["mutant"]: entry
    for entry in tomllib.loads((Path(__file__).parent / "mutation/survivors.toml").read_text()).get(
        "survivor", []
    )
}
FAILURES = ("missed", "unexplained", "would be exported")


def check_hash(operator: Operator, entry: Entry) -> str:
    """Returns a hash of what decides a verdict, besides the mutant."""
    package = Path(cktune.__file__).parent
    folders = (package / "bench", package / "spec", Path(inspect.getfile(type(operator))).parent)
    python = code_hash(sorted(path for folder in folders for path in folder.rglob("*.py")))
    headers = (path.read_bytes() for path in sorted(INCLUDE.rglob("*.hpp")))
    return digest([python, repr(entry), *headers])


def verdicts(name: str, seed: int, folder: Path, fresh: bool) -> Iterator[tuple[Mutant, Verdict]]:
    """Yields the operator's share of mutants that compile."""
    table = OPERATORS[name]
    operator, files = (
        find_operator(table.operator or name),
        library_files(table.headers) or source_files(name),
    )
    judge, check = Judge(operator, table, Compiler(folder / "code")), check_hash(operator, table)
    path = folder / f"{name}-{digest(file.read_bytes() for file in files)}.json"
    kept = json.loads(path.read_text()) if path.exists() and not fresh else {}
    mutants = (m for file in files for m in mutants_of(short_name(file), file.read_text()))
    left = table.mutants
    for mutant in shuffled(mutants, seed):
        entry = SURVIVORS.get(mutant.name, {})
        size, changes = entry.get("dies_at"), entry.get("with", {})
        was, stored = kept.get(mutant.name, (None, {"fate": ""}))
        verdict = Verdict(**stored)
        settled = verdict.fate in ("invalid", "killed") and not verdict.escapes
        if not settled and was != [check, size, changes]:
            verdict = judge.judge(mutant)
            if (
                size
                and verdict.fate in ("same bits", "within bounds")
                and (fault := judge.kills_at(mutant, size, changes))
            ):
                verdict = Verdict("killed at a named size", fault)
            kept[mutant.name] = [check, size, changes], asdict(verdict)
            write_atomically(path, json.dumps(kept, indent=1))
        if verdict.fate != "invalid":
            yield mutant, verdict
            left -= 1
        if not left:
            return


def row_of(mutant: Mutant, verdict: Verdict) -> str:
    """Returns the row of the table that counts this mutant."""
    if verdict.fate not in ("same bits", "within bounds", "timed out"):
        return verdict.fate
    entry = SURVIVORS.get(mutant.name, {})
    if (
        not entry.get("reason")
        or "dies_at" in entry
        or entry.get("slow", False) != (verdict.fate == "timed out")
    ):
        return "unexplained"
    return f"{verdict.fate}, with a reason"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help=", ".join(OPERATORS))
    parser.add_argument("--seed", type=int, default=0, help="chooses the mutants")
    parser.add_argument("--folder", type=Path, default=Path("results/mutants"))
    parser.add_argument("--fresh", action="store_true", help="reuse no verdict")
    arguments = parser.parse_args()
    if unknown := set(arguments.operators) - OPERATORS.keys():
        parser.error(f"no entry for {', '.join(sorted(unknown))} in mutation/table.py")
    counts = {name: Counter[str]() for name in arguments.operators or OPERATORS}
    for name, count in counts.items():
        for mutant, verdict in verdicts(name, arguments.seed, arguments.folder, arguments.fresh):
            row = row_of(mutant, verdict)
            count.update(["compiled", row])
            count["killed, yet right at a tuning size"] += bool(verdict.harmless)
            count["would be exported"] += bool(verdict.escapes)
            if row != "killed" or verdict.escapes:
                print(f"{row}: {mutant.name}", flush=True)
            if row in FAILURES:
                print(f"    {verdict.fate} at {verdict.detail}", flush=True)
            for escape in verdict.escapes:
                print(f"    would be exported at {escape}", flush=True)
    total = sum(counts.values(), Counter[str]())
    print(f"\n{'':36}", *(f"{name:>12}" for name in (*counts, "all")))
    for row in [*(row for row, _ in total.most_common() if row not in FAILURES), *FAILURES]:
        print(f"{row:36}", *(f"{count[row]:12}" for count in (*counts.values(), total)))
    return int(any(total[row] for row in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
