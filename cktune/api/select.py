"""Turns what the user asks for into selections: from sizes, a model or an export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cktune.build.ck_headers import find_ck_headers
from cktune.core.errors import InputError
from cktune.operators.registry import BUILT_IN, find_operator, shared_providers
from cktune.workloads.from_export import select_from_export
from cktune.workloads.from_server_file import is_server_file, read_server_file, select_audit
from cktune.workloads.models.select import select_for_model
from cktune.workloads.selection import Selection
from cktune.workloads.support import drop_uninstalled


@dataclass(frozen=True)
class Request:
    """The flags of SELECTION and MODEL, and `--from`, as docs/reference.md lists them."""

    operator: str | None = None
    """None is every built-in operator."""
    sizes: Sequence[str] = ()
    dtype: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    params: Mapping[str, Sequence[object]] = field(default_factory=dict)
    sweep: str | Path | None = None
    max_configs: int | None = None
    provider: str | None = None
    ck_include: str | Path | None = None
    model: Path | None = None
    tokens: Sequence[str] = ()
    ranks: int | None = None
    export: Path | None = None
    expert_ranks: int | None = None

    @property
    def narrows(self) -> bool:
        """Returns whether it says anything about sizes or configs."""
        given = (self.model, self.sizes, self.dtype, self.options, self.params, self.sweep, self.max_configs)
        return any(given)


def select_for_run(request: Request, note: Callable[[str], None]) -> list[Selection]:
    """Returns what a run tunes. `note` is told which sizes a model has."""
    if not (request.operator or request.model or request.export):
        order = " The operator goes before --sizes, which takes every word up to the next flag."
        hint = order if request.sizes else ""
        raise InputError(f"Say what to tune: an operator from `cktune list`, --model or --from.{hint}")
    if request.export and is_server_file(request.export):
        return _select_audit(request, request.export, note)
    if request.export and request.narrows:
        raise InputError("--from takes its sizes and configs from the export. Leave out the selection.")
    selections = _apply_model(_select_operators(request, note), request, note)
    if request.export is None:
        return selections
    operator = selections[0].operator if request.operator else None
    exported = select_from_export(request.export, operator, request.provider)
    return [replace(selection, ck_include=selections[0].ck_include) for selection in exported]


def _select_audit(request: Request, path: Path, note: Callable[[str], None]) -> list[Selection]:
    """Returns the selection that checks and times each entry of a server's config file."""
    if request.tokens or request.params or request.sweep or request.max_configs:
        raise InputError("--from takes its token counts and configs from the file. Leave out the others.")
    file = read_server_file(path)
    request = replace(request, operator=file.operator_for(request.operator))
    if file.name.size and not (request.model or request.sizes):
        request = replace(request, sizes=[file.name.size])
    if not (request.model or request.sizes):
        raise InputError(
            f"{path} is a server's file, which does not hold the layer's whole size. Add --model, or "
            f"`{request.operator} --sizes` with any number of tokens."
        )
    tokens = list(map(str, file.entries)) if request.model else ()
    request = replace(request, tokens=tokens)
    (selection,) = _apply_model(_select_operators(request, note), request, note)
    return [replace(select_audit(file, selection), assumed=selection.assumed)]


def select(request: Request, note: Callable[[str], None]) -> list[Selection]:
    """Returns what `check`, `list` and `build` cover.

    Where no operator is named, each gets options that the provider can run.
    """
    selections = _select_operators(request, note)
    if request.provider is not None and not request.operator:
        selections = [
            replace(s, options={**s.spaces[0].implementation.usual_options, **s.options}) for s in selections
        ]
    return _apply_model(selections, request, note)


def _select_operators(request: Request, note: Callable[[str], None]) -> list[Selection]:
    ck_include = None if request.ck_include is None else find_ck_headers(request.ck_include)
    if request.operator is None and (request.sizes or request.options or request.params or request.sweep):
        raise InputError(f"--sizes, -O, -P and --sweep need an operator before them: {', '.join(BUILT_IN)}.")
    providers = (
        shared_providers(request.provider)
        if request.operator is None
        else {request.operator: request.provider}
    )
    selections = (
        Selection(
            find_operator(name),
            request.sizes,
            request.dtype,
            request.options,
            request.params,
            request.sweep,
            request.max_configs,
            provider=provider,
            ck_include=ck_include,
        )
        for name, provider in providers.items()
    )
    return [drop_uninstalled(selection, note) for selection in selections]


def _apply_model(
    selections: list[Selection], request: Request, note: Callable[[str], None]
) -> list[Selection]:
    if request.model is None:
        if request.tokens or request.ranks or request.expert_ranks:
            raise InputError("--tokens, --tp and --ep describe a model. Name its config with --model.")
        return selections
    if request.sizes:
        raise InputError("--model and --sizes each give the sizes. With --model, use --tokens.")
    derived = select_for_model(
        selections,
        request.model,
        request.tokens,
        request.ranks or 1,
        named=request.operator is not None,
        expert_ranks=request.expert_ranks or 1,
    )
    for line in derived.lines:
        note(line)
    return derived.selections
