"""Replaces the experts of a transformers model with tuned ones, and puts them back."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from cktune.core.errors import InputError
from cktune.core.params import Params, Problem
from cktune.dispatch.loaded import LoadedExport
from cktune.dispatch.prepared import lay_out
from cktune.dispatch.pytorch.experts import NAME, TunedExperts, weights_of
from cktune.dispatch.pytorch.read_experts import ExpertsForm, has_interface, read_experts
from cktune.dispatch.tensors.arguments import read_arguments
from cktune.dispatch.warn import warn
from cktune.spec.problem import make_problem

_OPERATOR = "fused_moe"
# In bf16, two correct results differ by about 1%. A module that computes something else differs by more.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Applied:
    """What `apply` did, by the names of the model's modules."""

    replaced: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """Why each of the other experts modules was not replaced."""

    def __str__(self) -> str:
        names = defaultdict(list)
        for name, reason in self.left.items():
            names[reason].append(name)
        lines = [f"Replaced {len(self.replaced)} of {len(self.replaced) + len(self.left)} experts modules."]
        for reason, (first, *more) in names.items():
            lines.append(f"Left {first}{f' and {len(more)} more' if more else ''}: {reason}")
        return "\n".join(lines)


def apply(loaded: LoadedExport, model: Any) -> Applied:
    """Replaces each experts module that the export can serve. It warns if that is none."""
    applied = Applied()
    owners = Counter(id(each) for module in model.modules() for each in module.parameters(recurse=False))
    for name, module in list(model.named_modules()):
        if isinstance(module, TunedExperts):
            continue
        if has_interface(module):
            try:
                with loaded.lock, torch.inference_mode(False), torch.no_grad():
                    _replace(loaded, module, owners)
                applied.replaced.append(name)
            except InputError as error:
                applied.left[name] = str(error)
        elif type(module).__name__.endswith("Experts") and not any(map(has_interface, module.modules())):
            applied.left[name] = f"{type(module).__name__} does not use transformers' experts interface."
    if not applied.replaced and not any(isinstance(module, TunedExperts) for module in model.modules()):
        warn(str(applied) if applied.left else f"{type(model).__name__} has no experts to replace.")
    return applied


def restore(model: Any) -> None:
    for module in list(model.modules()):
        if isinstance(tuned := getattr(module, NAME, None), TunedExperts):
            with torch.inference_mode(False):
                plain = {n: torch.nn.Parameter(tuned.plain(n), each) for n, each in tuned.trainable.items()}
            tuned.take_out(module, plain)


def _replace(loaded: LoadedExport, module: Any, owners: Counter[int]) -> None:
    """Replaces one module, or raises and leaves it as it was."""
    if hasattr(module, NAME):
        raise InputError("It has tuned experts already. To change them, call `restore` first.")
    form = read_experts(module)
    parameters = {name: getattr(module, theirs) for name, theirs in form.names.items()}
    if any(owners[id(parameter)] > 1 for parameter in parameters.values()):
        raise InputError("It shares its weights with another module, so they would be held twice.")
    largest = _largest_tuned(loaded, form, parameters["w2"])
    keywords = {**weights_of(form, parameters), **form.options, "topk": largest.topk}
    tuned = TunedExperts(module, form, *lay_out(loaded, _OPERATOR, keywords, largest.tokens, open_ended=True))
    for name in parameters:
        rebuilt = torch.empty_like(keywords[name][-1:])
        tuned.copy_expert(name, len(keywords[name]) - 1, rebuilt)
        if not torch.equal(rebuilt.view(torch.int16), keywords[name][-1:].view(torch.int16)):
            raise InputError(
                "Its weights could not be read back from their layout, so it could not be saved."
            )
    # A subclass may have a `forward` that bypasses the interface, or adds to it.
    sample = _sample(keywords["w2"], largest.topk)
    expected = type(module).forward(module, *sample).float()
    tuned.put_in(module)
    try:
        error = (type(module).forward(module, *sample).float() - expected).norm()
        if error > _TOLERANCE * expected.norm() or error.isnan() != expected.norm().isnan():
            raise InputError("On a sample token, its own `forward` and fused_moe give different results.")
    except BaseException as error:
        tuned.take_out(module, parameters)
        if isinstance(error, AttributeError):
            raise InputError("Its `forward` reads the weights itself, not through the interface.") from error
        raise


def _largest_tuned(loaded: LoadedExport, form: ExpertsForm, w2: Any) -> Problem:
    """Returns the tuned problem with the most tokens, of those that are nearest to the module's."""
    operator, options = loaded.export.operator(_OPERATOR), dict(form.options)
    configs = loaded.open(operator, read_arguments(operator, {form.names["w2"]: w2}))[1].configs
    size = dict(zip(("experts", "hidden", "intermediate"), form.as_ours("w2", w2).shape, strict=True))
    problem = make_problem(
        operator, {"tokens": 1, "topk": 1, **size}, options.pop("dtype"), options, pad=True
    )
    tuned = [match.problem for match in configs.compatible(problem)]
    if not tuned:
        raise InputError(
            f"The export has no {_OPERATOR} with {Params(form.options)} for this device. "
            "Tune it with `cktune run fused_moe --model`, and export again."
        )
    nearest = min(tuned, key=lambda p: (configs.width_distance(p, problem.replace(topk=p.topk)), -p.tokens))
    return nearest.replace(topk=min(nearest.topk, problem.experts))


def _sample(w2: Any, topk: int) -> tuple[Any, Any, Any]:
    """Returns a token, ids and routing weights. It leaves the caller's random numbers alone."""
    experts, hidden, _ = w2.shape
    x = torch.randn(1, hidden, generator=torch.Generator().manual_seed(0), device="cpu")
    ids = torch.arange(experts - topk, experts, device=w2.device)[None]
    return x.to(w2), ids, torch.linspace(0.25, 1, topk, device=w2.device)[None].to(w2)
