"""Makes the mutants of a kernel's source, each by one small change to its text.

The source must be laid out by clang-format, whose spaces tell an operator from a template's bracket.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_SWAPS = {
    "operator": {
        "+": "-",
        "-": "+",
        "*": "+",
        "/": "*",
        "%": "/",
        "<<": ">>",
        ">>": "<<",
        "&": "|",
        "|": "&",
        "^": "|",
        "&&": "||",
        "||": "&&",
        "==": "!=",
        "!=": "==",
        **dict.fromkeys(("+=", "*=", "/=", "|="), "="),
    },
    "bound": {"<": "<=", "<=": "<", ">": ">=", ">=": ">"},
}
_CALLS = {"min": "max", "max": "min", "fmin": "fmax", "fmax": "fmin", "fabs": "float"}
# All go to 16 bits, since no size that the cpu device can run would overflow 32.
_NARROWER = {"i64": "short", "int": "short", "u64": "u16", "u32": "u16", "float": "_Float16"}

_NOT_CODE = re.compile(r"//.*|^ *(?:#|template <|static_assert\().*", re.MULTILINE)
_BINARY = re.compile(r"(?<= )[-+*/%<>&|^=!]{1,2}(?=\s)")
_CALL = re.compile(rf"\b(?:{'|'.join(_CALLS)})(?=\()")
_NUMBER = re.compile(r"(?<![\w.])(?<!\d[pe]-)\d+(?![\w.])")
_VARIABLE_OR_CAST = re.compile(rf"(?<!constexpr )\b(?:{'|'.join(_NARROWER)})(?= \w+ =|\()")
_INDEX_END = re.compile(r"(?<=[\w)])\](?!\()|(?<=_id\(\))")
_ARRAY_DECLARED = re.compile(r"[\w>}] \w+(?:\[[^]]*\], \w+|\[[^]]*\])*\[[^]]*$")
_STATEMENT = re.compile(
    r"(?<=[;{}])\s*\n *"
    r"(?=if \(|if constexpr|[\w.:]+(?:template \w+)?(?:<[^;(]*>)?\(|\*?[\w.]+(?:\[.*\])? [-+*/|]?=\s)"
)
_BARRIER = re.compile(r"[\w:]*(?:_sync|share_operands)\(\);")


@dataclass(frozen=True)
class Mutant:
    """The file with text[start:end] replaced by `new`."""

    file: str
    kind: str
    text: str
    start: int
    end: int
    new: str
    context: int = 0
    """How many earlier lines it takes to tell this mutant from another."""

    @property
    def source(self) -> str:
        return self.text[: self.start] + self.new + self.text[self.end :]

    @property
    def lines(self) -> range:
        return range(self.text.count("\n", 0, self.start) + 1, self.text.count("\n", 0, self.end) + 2)

    @property
    def name(self) -> str:
        """Returns the changed line, with the change as {{old => new}}. It survives edits to other lines."""
        before = self.text[: self.start].split("\n")[-1 - self.context :]
        after = self.text[self.end :].partition("\n")[0]
        change = f"{{{{{self.text[self.start : self.end]} => {self.new}}}}}"
        line = re.sub("//.*", "", "\n".join(before) + change + after)
        return f"{self.file}: {' '.join(line.split())}"


def mutants_of(file: str, text: str) -> list[Mutant]:
    """Returns every mutant of one file. Some will not compile."""
    code = _NOT_CODE.sub(lambda found: " " * len(found[0]), text)
    changes = list(_changes(code))
    contexts = [0] * len(changes)
    while True:
        mutants = [
            Mutant(file, kind, text, start, end, new, context)
            for (kind, start, end, new), context in zip(changes, contexts, strict=True)
        ]
        uses = Counter(mutant.name for mutant in mutants)
        if len(uses) == len(mutants):
            return mutants
        contexts = [mutant.context + (uses[mutant.name] > 1) for mutant in mutants]


def shuffled(mutants: Iterable[Mutant], seed: int) -> list[Mutant]:
    """Returns the few dropped barriers, then the rest in a random order that new mutants do not upset."""
    return sorted(
        mutants, key=lambda m: (m.kind != "barrier", hashlib.sha256(f"{seed} {m.name}".encode()).digest())
    )


def _changes(code: str) -> Iterator[tuple[str, int, int, str]]:
    for found in _BINARY.finditer(code):
        for kind, swaps in _SWAPS.items():
            if found[0] in swaps:
                yield kind, *found.span(), swaps[found[0]]
    for found in _CALL.finditer(code):
        yield "operator", *found.span(), _CALLS[found[0]]
    for found in _NUMBER.finditer(code):
        yield "bound", *found.span(), str(int(found[0]) + 1)
    for found in _VARIABLE_OR_CAST.finditer(code):
        yield "type", *found.span(), _NARROWER[found[0]]
    for found in _INDEX_END.finditer(code):
        start = found.start()
        if not found[0]:
            call = re.search(r"[\w:]+\(\)$", code[:start])
            assert call
            yield "index", *call.span(), f"({call[0]} + 1)"
        elif not _ARRAY_DECLARED.search(code[:start].rpartition("\n")[2].replace("return ", "")):
            yield "index", start, start + 1, " + 1]"
    for found in _STATEMENT.finditer(code):
        if end := _end_of_statement(code, found.end()):
            yield "barrier" if _BARRIER.match(code, found.end()) else "statement", found.end(), end, ";"


def _end_of_statement(code: str, start: int) -> int | None:
    """Returns the place after the statement's semicolon, or None if the statement has a block."""
    depth = 0
    for at in range(start, len(code)):
        if depth == 0 and code[at] == ";":
            return at + 1
        if depth == 0 and code.startswith("{\n", at):
            break
        depth += (code[at] in "({") - (code[at] in ")}")
    return None
