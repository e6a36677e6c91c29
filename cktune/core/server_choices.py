"""A server's own configs for a problem at tuning time. The study's `details` keep them for the export."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from cktune.core.params import Params, Value

Entry = Mapping[str, Value]
"""One entry of a server's config file."""


@dataclass(frozen=True)
class Choice:
    """What the server runs at one token count."""

    entry: Entry
    down: Entry | None
    """SGLang's separate entry for the second GEMM, if it has one."""
    config: Entry
    """`entry` as a config of ours: with every parameter, and no other key."""


@dataclass(frozen=True)
class ServerChoices:
    file: str
    """The path of the file that the server looks for, within `folder` or the one that the user gives it."""
    present: Mapping[int, Choice]
    """Its choices today: at the standard token counts, at its file's, and at the problem's."""
    default: Entry
    """The config that it would use for the problem if it had no file."""
    padding: Mapping[str, int]
    """The bytes that it adds to each row of a weight."""
    uses_fnuz: bool = False
    """Whether it holds fp8 as e4m3fnuz."""
    folder: str = ""
    """The folder inside its package, for a file that it reads from nowhere else."""

    def to_details(self) -> Params:
        return Params({name: v if isinstance(v, str) else json.dumps(v) for name, v in asdict(self).items()})

    @classmethod
    def from_details(cls, details: Params) -> "ServerChoices":
        present = {int(tokens): Choice(**choice) for tokens, choice in json.loads(details.present).items()}
        uses_fnuz = json.loads(str(details.get("uses_fnuz", "false")))
        default, padding = json.loads(details.default), json.loads(details.padding)
        return cls(details.file, present, default, padding, uses_fnuz, str(details.get("folder", "")))
