"""Fits a table to the terminal's width: a row is never split over two tables."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from cktune.reporting.formats.columns import Column
from cktune.reporting.labels import one_line

# The first block of optional columns, and each later one, must leave the words this much if they need it.
_ROOM_AFTER_FIRST, _ROOM_AFTER_LATER = 28, 44
# With less than this, the last column goes on lines of its own.
_LEAST_ROOM = 18
# With less than this, a last column that does not wrap is left out.
_LEAST_ROOM_TO_CUT = len("block=256x256x128 ...")
_INDENT = 4
_MORE = " ..."


def print_table(
    console: Console,
    essential: Sequence[Column],
    styles: Sequence[str | None],
    optional: Sequence[Sequence[Column]] = (),
    words: Column | None = None,
    *,
    wrap: bool = True,
) -> list[Column]:
    """Prints a row for each of `styles`, and returns the columns that it had no room for.

    After the `essential` columns come as many blocks of `optional` ones as fit, and then `words`.
    Those wrap or, without `wrap`, are cut short or left out.
    """
    if not styles:
        return []
    shown = [column for column in essential if any(column.cells)]
    texts = [one_line(text) for text in (words.head, *words.cells)] if words and any(words.cells) else []
    longest = max(map(cell_len, texts), default=0)
    if not wrap and console.width - _width(shown, 1) <= min(longest, _LEAST_ROOM_TO_CUT):
        texts, longest = [], 0
    left_out: list[Column] = []
    for index, block in enumerate(optional):
        room = min(longest + 1, _ROOM_AFTER_LATER if index else _ROOM_AFTER_FIRST)
        if not left_out and _width([*shown, *block], 1) + room <= console.width:
            shown += block
        else:
            left_out += block
    gap = 2 if _width(shown, 2) + longest <= console.width else 1
    start = _width(shown, gap) + 2 - gap
    if not wrap:
        texts, longest = [_cut(text, console.width - start) for text in texts], 0
    rows = [(" " * gap).join(cells) for cells in zip(*map(_aligned, shown), strict=True)]
    table = Text()
    for index, (row, style) in enumerate(zip(rows, ["bold", *styles], strict=True)):
        for line in _lines(row, texts[index] if texts else "", start, longest, console.width):
            table.append(line.rstrip() + "\n", style)
    console.print(table, end="", soft_wrap=True)
    return left_out


def _lines(row: str, text: str, start: int, longest: int, width: int) -> Iterator[str]:
    if text and width - start < min(longest, _LEAST_ROOM):
        yield row
        yield from (" " * _INDENT + line for line in _wrapped(text, width - _INDENT) if line)
        return
    first, *rest = _wrapped(text, width - start)
    yield f"{row}  {first}"
    yield from (" " * start + line for line in rest)


def _cut(text: str, width: int) -> str:
    """Keeps the whole words that fit. Part of a number would read as another value."""
    if cell_len(text) <= width:
        return text
    room = width - len(_MORE)
    return _wrapped(text, room)[0] + _MORE if cell_len(text.split()[0]) <= room else _MORE.strip()


def _wrapped(text: str, width: int) -> list[str]:
    """Breaks text at its spaces, and within a word only if that is wider than a line."""
    if cell_len(text) <= width or width < 2:
        return [text]
    lines: list[str] = []
    for word in text.split():
        if lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines


def _width(columns: Sequence[Column], gap: int) -> int:
    return sum(max(map(cell_len, [column.head, *column.cells])) + gap for column in columns)


def _aligned(column: Column) -> list[str]:
    texts = [one_line(text) for text in (column.head, *column.cells)]
    width = max(map(cell_len, texts))
    fills = (" " * (width - cell_len(text)) for text in texts)
    return [text + fill if column.wordy else fill + text for text, fill in zip(texts, fills, strict=True)]
