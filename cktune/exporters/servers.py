"""Config files that vLLM and SGLang read as they are, and what to do with them."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cktune.core.errors import InputError
from cktune.exporters.output import Folder, Winners
from cktune.exporters.server_file import ConfigFile, choices_of
from cktune.exporters.winners import ExportableRows, is_among
from cktune.reporting.ranking import Ranking

_PER_TENSOR = (
    "The per-tensor fp8 files were tuned with a scale for each token. The server may use one for all "
    "tokens, with the same tiles."
)


@dataclass(frozen=True)
class Server:
    name: str
    variable: str
    """The environment variable that points its MoE at a folder."""
    caveats: Sequence[str]
    """What to know about the MoE's files."""
    has_down_file: bool = False
    """Whether its MoE looks for a second file, for the second GEMM, and warns if there is none."""
    format_caveats: Mapping[str, str] = field(default_factory=dict)
    """A further caveat for the files of some formats."""
    gemm_caveats: Sequence[str] = ()

    def choose_provider(self, ranking: Ranking, asked: str | None) -> str:
        tuned = any(study.provider == self.name for study in ranking.studies)
        if not tuned or not is_among(self.name, asked):
            raise InputError(
                f"--format {self.name} writes configs of that server's own kernel, so it takes the results "
                f"of `cktune run --provider {self.name}` and no others."
            )
        return self.name

    def write(self, winners: Winners) -> Folder:
        by_file: dict[str, list[ExportableRows]] = defaultdict(list)
        for exportable in winners.exportables:
            by_file[choices_of(exportable.winner.study).file].append(exportable)
        files = [ConfigFile(name, exportables, winners.ranking) for name, exportables in by_file.items()]
        texts: dict[str, str] = {}
        for file in files:
            texts |= file.texts(self.has_down_file and not file.folder)
        warnings = [warning for file in files for warning in file.warnings]
        notes = [file.summary() for file in files]
        if not all(file.folder for file in files):
            warnings += self._moe_caveats(winners)
            notes.append(f"Start the server with {self.variable}={{folder}}")
        if folders := dict.fromkeys(file.folder for file in files if file.folder):
            warnings += self.gemm_caveats
            notes.append(
                "The server reads the GEMM's files only from inside its package. Copy them there before it "
                "starts, and again after reinstalling it. They replace any shipped files of those names:"
            )
            notes += [f"cp {{folder}}/N=*.json {shlex.quote(folder + '/')}" for folder in folders]
        return Folder(texts, warnings, notes)

    def _moe_caveats(self, winners: Winners) -> list[str]:
        problems = [exportable.winner.study.problem for exportable in winners.exportables]
        formats = {problem.get("quant") for problem in problems}
        caveats = [caveat for quant, caveat in self.format_caveats.items() if quant in formats]
        if any(problem.get("scale_per") == "tensor" for problem in problems):
            caveats.append(_PER_TENSOR)
        return [*caveats, *self.caveats]


SERVERS = (
    Server(
        "vllm",
        "VLLM_TUNED_CONFIG_FOLDER",
        ["vLLM reads the MoE's files only for its Triton kernel, not for a back end such as AITER."],
        format_caveats={
            "int4": "For int4, vLLM prefers kernels such as Marlin, unless it gets --moe-backend triton."
        },
        gemm_caveats=[
            "vLLM reads the GEMM's files only for its Triton kernel. It prefers AITER, DeepGEMM, CUTLASS and "
            "others where they can run, unless it gets --linear-backend triton."
        ],
    ),
    Server(
        "sglang",
        "SGLANG_MOE_CONFIG_DIR",
        [
            "SGLang reads the MoE's files only for its Triton kernel, not for a back end such as AITER.",
            "This folder replaces all of SGLang's shipped files for the MoE. Any other layer then gets "
            "its defaults.",
        ],
        has_down_file=True,
        gemm_caveats=[
            "SGLang reads the GEMM's files only for its Triton kernel, and not under torch.compile. It "
            "prefers AITER, DeepGEMM and others where they can run, unless it gets --fp8-gemm-backend triton."
        ],
    ),
)
