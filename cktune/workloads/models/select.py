"""Builds the selections for `--model` from a Hugging Face config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.core.errors import InputError, known_name
from cktune.core.params import Params, Problem
from cktune.spec.problem import UnsupportedError, make_problem, read_dtype
from cktune.spec.sizes import parse_sizes
from cktune.workloads.models.calls import OperatorCall, Split
from cktune.workloads.models.hf_config import Model, read_model
from cktune.workloads.models.keys import MissingKeyError
from cktune.workloads.models.linears import plain_quantiser_calls
from cktune.workloads.models.problems import calls_of, difference_notes, dtype_of, unused_operator_notes, uses
from cktune.workloads.models.usage.record import Calls, record_layers
from cktune.workloads.selection import Selection

DEFAULT_TOKENS = "1..4096"

_SERVERS = ("vllm", "sglang")


@dataclass(frozen=True)
class ModelSizes:
    """The selections derived from a model, and the text that explains them."""

    selections: list[Selection]
    lines: list[str]
    """Lines to print: what was derived, and how the model differs from what is tuned."""


def select_for_model(
    selections: Sequence[Selection],
    path: Path,
    tokens: Sequence[str],
    ranks: int,
    *,
    named: bool,
    expert_ranks: int = 1,
) -> ModelSizes:
    """Gives each selection the model's sizes.

    Operators that the model does not use, or that cannot run it, are dropped unless the user `named` one.
    """
    model, split = read_model(path), Split(ranks, expert_ranks)
    own = {str(n) for s in selections for space in s.spaces for n in space.implementation.token_counts}
    words = tokens or sorted(own, key=int) or [DEFAULT_TOKENS]
    counts = [size["tokens"] for size in parse_sizes(words, ["tokens"])]
    try:
        chosen, lines, tuned = _derive(selections, model, split, counts, named)
    except InputError as error:
        # A guess may be the cause.
        raise InputError(" ".join([f"{path}: {error}", *_assumed(model)])) from None
    assumed = _assumed(model)
    title = f"{path}: {model.config.model_type or 'a model'}, {split}, tokens={','.join(map(str, counts))}"
    layers = record_layers(model, path, split, _overrides(selections[0], model, tuned), tuned)
    return ModelSizes(
        [replace(selection, assumed=assumed, model=layers) for selection in chosen],
        [title, *lines, *model.config.default_notes(), *assumed],
    )


def _assumed(model: Model) -> tuple[str, ...]:
    return (*model.config.assumptions(), *model.checkpoint.assumptions())


def _overrides(selection: Selection, model: Model, tuned: Mapping[str, Calls]) -> Params:
    """Returns the options that the user gave, and their dtype unless it is the model's, as parsed."""
    calls = next(iter(tuned.values()))
    problems = [problem for by_tokens in calls.values() for problem in by_tokens.values()]
    given = sorted(known_name("option", name, problems[0]) for name in selection.options)
    dtype = selection.dtype and read_dtype(selection.operator, selection.dtype)
    changed = {"dtype": str(dtype)} if dtype and dtype != dtype_of(model.unrecorded()) else {}
    return Params(changed | {name: problems[0][name] for name in given})


def _derive(
    selections: Sequence[Selection], model: Model, split: Split, counts: Sequence[int], named: bool
) -> tuple[list[Selection], list[str], dict[str, Calls]]:
    """Returns the selections that can be tuned, the lines that describe them, and each operator's calls."""
    if split.ep > 1 and not uses(model, "fused_moe"):
        raise InputError("--ep divides a model's experts, and this one has none.")
    chosen, lines, left_out, notes = [], [], [], []
    tuned: dict[str, Calls] = {}
    for selection in selections:
        name = selection.operator.name
        if not named and not uses(model, name):
            continue
        # --dtype is the model's type. It is a router's too only if that operator is named.
        forced = bool(named and selection.dtype)
        selection = replace(selection, dtype=selection.dtype or dtype_of(model))
        try:
            calls, remarks = _runnable_calls(selection, model, split)
            calls = [replace(call, dtype=None) for call in calls] if forced else calls
            selection, unread = _without_servers(selection, calls[0])
            tuned[name] = {call: {n: _problem(selection, call, n) for n in counts} for call in calls}
        except (UnsupportedError, MissingKeyError) as error:
            # An unknown family may have the key under a name of its own.
            if named or (isinstance(error, MissingKeyError) and not model.config.doubt):
                raise
            left_out.append(f"{name} is left out: {error.reason}.")
            continue
        problems = (problem for by_tokens in tuned[name].values() for problem in by_tokens.values())
        fallback = _fallback(selection, model, split, counts)
        chosen.append(replace(selection, given=tuple(dict.fromkeys(problems)), fallback=fallback))
        lines += [f"{name}: {_describe_call(selection, call)}{_describe_uses(model, call)}" for call in calls]
        notes += [f"{name}: {remark}." for remark in dict.fromkeys((*remarks, *unread))]
    if not named:
        left_out += unused_operator_notes(model, split)
    if not chosen:
        raise InputError(f"the model uses no operator that can be tuned. {' '.join(left_out)}")
    return chosen, [*lines, *left_out, *notes, *difference_notes(model, list(tuned))], tuned


def _runnable_calls(selection: Selection, model: Model, split: Split) -> tuple[list[OperatorCall], list[str]]:
    """Returns the model's calls that the operator can run, and a clause for each change made to them."""
    operator = selection.operator
    known = [option.name for option in operator.options]
    given = {known_name(f"{operator.name} option", name, known): v for name, v in selection.options.items()}
    calls, notes = calls_of(model, operator.name, split, given)
    runnable, errors = [], []
    for call in calls:
        try:
            notes += _padding_notes(selection, call)
            runnable.append(call)
        except UnsupportedError as error:
            errors.append(error)
            notes.append(f"{_names(call) or f'the width {call.widths[0]}'} is left out, since {error.reason}")
    if not runnable and _fallback(selection, model, split, [1]):
        return plain_quantiser_calls(model, split), [
            f"the model's options are not tuned, since {errors[0].reason}"
        ]
    if not runnable:
        raise errors[0]
    return runnable, notes


def _fallback(selection: Selection, model: Model, split: Split, counts: Sequence[int]) -> tuple[Problem, ...]:
    """Returns what to tune where the model's own quantisers cannot be."""
    try:
        calls = plain_quantiser_calls(model, split) if selection.operator.name == "smoothquant" else []
        return tuple(dict.fromkeys(_problem(selection, call, count) for call in calls for count in counts))
    except (UnsupportedError, MissingKeyError):
        return ()


def _padding_notes(selection: Selection, call: OperatorCall) -> list[str]:
    problem, of = _problem(selection, call, 1), f" of {_names(call)}" if call.uses else ""
    return [
        f"{name}{of} is padded from {width} to {problem[name]}, the next width that the format divides"
        for name, width in zip(selection.operator.dimensions[1:], call.widths, strict=True)
        if problem[name] != width
    ]


def _without_servers(selection: Selection, call: OperatorCall) -> tuple[Selection, list[str]]:
    """Leaves out the servers if padding gives their file a name that they will not look for, and says so."""
    providers = [space.implementation.provider for space in selection.spaces]
    servers, problem = [name for name in providers if name in _SERVERS], _problem(selection, call, 1)
    if selection.operator.name != "fused_moe" or not servers or problem.intermediate == call.widths[1]:
        return selection, []
    if problem.quant != "fp8_block":
        return selection, [
            "a server's Triton kernel may run the unpadded width, and then reads no file tuned here"
        ]
    reason = (
        f"a server's Triton MoE does not pad the width {call.widths[1]} to {problem.intermediate}, "
        "so it would not read the tuned file"
    )
    if servers == providers:
        raise UnsupportedError(
            f"Cannot tune {' or '.join(servers)} for this model: {reason}. Choose another --tp or provider.",
            reason,
        )
    notes = [f"the {name} provider is left out, since {reason}" for name in servers]
    return replace(selection, left_out=(*selection.left_out, *servers)), notes


def _problem(selection: Selection, call: OperatorCall, tokens: int) -> Problem:
    operator = selection.operator
    size = dict(zip(operator.dimensions, (tokens * call.rows_per_token, *call.widths), strict=True))
    dtype = call.dtype or selection.dtype
    return make_problem(operator, size, dtype, {**call.options, **selection.options}, pad=True)


def _describe_call(selection: Selection, call: OperatorCall) -> str:
    problem, (rows, *widths) = _problem(selection, call, 1), selection.operator.dimensions
    given = [known_name("option", name, problem) for name in selection.options]
    shown = Problem({name: problem[name] for name in (*widths, "dtype", *call.options, *given)})
    factor = f"{call.rows_per_token}*" if call.rows_per_token > 1 else ""
    return str(shown) if rows == "tokens" else f"{rows}={factor}tokens {shown}"


def _describe_uses(model: Model, call: OperatorCall) -> str:
    counted = model.config.has("layers.count") or model.config.has("layers.blocks")
    uses = ", ".join(f"{count} x {name}" if counted else name for name, count in call.uses)
    return uses and f" ({uses})"


def _names(call: OperatorCall) -> str:
    return ", ".join(name for name, _ in call.uses)
