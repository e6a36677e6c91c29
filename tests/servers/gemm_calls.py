"""Runs one server's block-fp8 GEMM, in a process that has imported that server for other tests already."""

import importlib
import json
import os
import shlex
import subprocess
import sys
from unittest.mock import MagicMock, Mock, patch

from cktune.api.export import export_best
from cktune.api.select import Request, select_for_run
from cktune.core.errors import DeviceError
from cktune.core.server_choices import ServerChoices
from cktune.devices.targets import find_target
from cktune.exporters.formats import EXPORTERS
from cktune.operators.registry import find_operator, implementation_of
from cktune.reporting.ranking import rank
from cktune.spec.problem import make_problem
from tests.operators.python_plans import draw, run_plan, share_outside
from tests.reporting import synthetic

GEMM = find_operator("gemm")
TILES = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 2}


def problem_of(m=19, dtype="bf16", **options):
    return make_problem(GEMM, {"m": m, "n": 136, "k": 512}, dtype, {"quant": "fp8_block", **options})


class Server:
    def __init__(self, name, target):
        self.name, self.target = name, target
        self.provider = implementation_of(GEMM, name)
        self.provider.modules()
        self.adapter = importlib.import_module(f"cktune.operators.gemm.{name}_server").ADAPTER
        self.config = self.provider.config(**TILES)

    def informed(self, problem):
        return self.provider.with_details({problem: self.provider.details(problem, self.target)})

    def outside(self, problem, config=None):
        """Returns the share of `out` that is outside its bounds."""
        provider, target = self.informed(problem), self.target
        config = config or provider.baseline(problem, target)
        assert not provider.unsupported(problem, target) and not provider.invalid(problem, config, target)
        inputs, tensors = draw(GEMM, problem, target)
        # It is NaN in FNUZ, and zero otherwise.
        if problem.weight_fp8 == "ocp":
            inputs["w"][0, 0] = tensors["w"][:: len(inputs["w"]), 0] = -0.0
        out = run_plan(provider.plan(problem, config, target), tensors)["out"]
        return share_outside(out, provider.coarser_reference(problem, inputs, target)["out"])

    def audited(self, entry, folder):
        """Returns the problem and config that an audit makes of a file with one entry."""
        path = folder / ServerChoices.from_details(self.provider.details(problem_of(), self.target)).file
        path.write_text(json.dumps({"5": entry}))
        (selection,) = select_for_run(Request(provider=self.name, export=path), print)
        ((problem, chosen),) = selection.choices(selection.problems(), self.target).items()
        return problem, next(iter(chosen.values())).configs[-1]

    def launched(self, problem):
        """Returns the entry that the server's own launcher and lookup give its kernel."""
        module, (_, tensors) = self.adapter.module, draw(GEMM, problem, self.target)
        module.get_w8a8_block_fp8_configs.cache_clear()
        with patch.object(module, self.adapter.kernel_name, MagicMock()) as kernel:
            self.adapter.launch(*(tensors[name] for name in ("x", "w", "x_scale", "w_scale")), [128, 128])
        return {k: v for k, v in kernel[0].call_args.kwargs.items() if k in self.config}

    def export(self, problem, folder):
        """Exports an invented run in which `config` won, and runs the command that the export gives."""
        provider = self.informed(problem)
        times = {provider.baseline(problem, self.target): 20, self.config: 10}
        trials = [
            synthetic.trial(config, time, details=provider.plan(problem, config, self.target).details)
            for config, time in times.items()
        ]
        study = {"operator": "gemm", "provider": self.name, "problem": problem, "dimensions": GEMM.dimensions}
        study |= {"baseline": next(iter(times)), "details": provider.details(problem, self.target)}
        ranking = rank([synthetic.history(*trials, synthetic.race(times), **study)])
        output = EXPORTERS[self.name].write(export_best(ranking, self.name))
        folder.mkdir()
        for name, text in output.files.items():
            (folder / name).write_text(text)
        subprocess.run(output.notes[-1].replace("{folder}", shlex.quote(str(folder))), shell=True, check=True)
        return list(output.files)

    def refusal_when_batch_invariant(self):
        with patch.dict(os.environ, VLLM_BATCH_INVARIANT="1"):
            try:
                self.informed(problem_of())
            except DeviceError as error:
                return str(error)
        return ""


def on_hopper():
    from sglang.srt.runtime_context import override_platform

    server = Server("sglang", find_target("sm_90"))
    keys = [{"SPLIT_K": 2}, {"SWAP_AB": True}, {"SPLIT_K": 4, "SWAP_AB": True}]
    with override_platform(is_sm90=True):
        return {str(each): server.outside(problem_of(), server.config.replace(**each)) for each in keys}


def findings(name, target, folder):
    server, problem = Server(name, target), problem_of()
    module, imported = server.adapter.module, set(sys.modules)
    (folder / "package" / "configs").mkdir(parents=True)
    if name == "vllm":
        with patch.object(module, "current_platform", Mock(is_rocm=lambda: True)), patch("torch.accelerator"):
            server.adapter.row_padding(problem, problem.k)
    outside = {
        "baseline": server.outside(problem),
        "small tiles": server.outside(problem, server.config),
        "one row": server.outside(problem_of(1), server.config),
        "bias, fp16": server.outside(problem_of(dtype="fp16", bias=True), server.config),
        "half a block a step": server.outside(*server.audited({**TILES, "BLOCK_SIZE_K": 64}, folder)),
    }
    if target.fp8 == "fnuz":
        outside["FNUZ already"] = server.outside(problem_of(weight_fp8="fnuz"), server.config)
    layout = server.informed(problem).plan(problem, server.config, target).layout
    found = {
        "two blocks a step": server.outside(*server.audited({**TILES, "BLOCK_SIZE_K": 256}, folder)),
        "layout": layout.name if layout else "",
        "late imports": [n for n in set(sys.modules) - imported if n.partition(".")[0] in (name, "torch")],
        "outside": outside | (on_hopper() if name == "sglang" else {}),
        "folder": server.informed(problem).choices[problem].folder,
        "refusal": server.refusal_when_batch_invariant(),
    }
    # The lookup goes by where its module is, so the installed package stays as it is.
    with patch.object(module, "__file__", str(folder / "package" / "kernels.py")):
        before = server.launched(problem)
        found["files"] = server.export(problem, folder / "my configs")
        found["launched"] = [before, server.launched(problem), server.launched(problem_of(64))]
        informed = server.informed(problem)
        found["next baseline"] = dict(
            informed.plan(problem, informed.baseline(problem, target), target).details
        )
    return found
