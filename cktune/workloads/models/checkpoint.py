"""Finds how each part of a model is quantised, over all of its layers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cktune.workloads.models.keys import Keys, word
from cktune.workloads.models.modules import find_modules, full_names
from cktune.workloads.models.quant_config import read_rules
from cktune.workloads.models.scheme import UNQUANTISED, Scheme


@dataclass(frozen=True)
class Checkpoint:
    """The scheme of each part: the commonest among the layers that quantise it."""

    attention: Scheme = UNQUANTISED
    mlp: Scheme = UNQUANTISED
    shared_experts: Scheme = UNQUANTISED
    experts: Scheme = UNQUANTISED
    other_experts: Mapping[Scheme, Sequence[int]] = field(default_factory=dict)
    """The layers whose experts have another scheme than `experts`."""
    quantised: bool = False
    notes: Sequence[str] = ()
    """A sentence for each doubt about how the config was read."""

    def difference(self, other: "Checkpoint") -> str | None:
        """Returns a clause on the first part that has another scheme in `other`, or None."""
        parts = {
            "experts": (self.experts, other.experts),
            "attention": (self.attention, other.attention),
            "MLP": (self.mlp, other.mlp),
            "shared experts": (self.shared_experts, other.shared_experts),
        }
        return next(
            (f"it gives the {part} {theirs}" for part, (ours, theirs) in parts.items() if ours != theirs),
            None,
        )


def read_checkpoint(config: Keys, model: Keys, dense: Sequence[int], sparse: Sequence[int]) -> Checkpoint:
    """Applies a quantisation `config` to the `dense` layers, and the `sparse` ones, which have experts."""
    rules, modules = read_rules(config, model), find_modules(word(model, "model_type"), config)

    def linear(names: Sequence[str], layers: Sequence[int]) -> Scheme:
        return _commonest(_by_scheme(layers, lambda layer: rules.scheme(full_names(layer, names))))

    def both_gemms(layer: int) -> Scheme:
        up = rules.scheme(full_names(layer, modules.experts_up), experts=True)
        down = rules.scheme(full_names(layer, modules.experts_down), experts=True)
        return up if up == down else Scheme(other=f"{up} in the first GEMM, and {down} in the second")

    guesses: dict[str, str] = {}
    parts = (
        (modules.experts_up, sparse),
        (modules.experts_down, sparse),
        (modules.attention, [*dense, *sparse]),
        (modules.mlp, dense),
    )
    for names in (full_names(layer, part) for part, layers in parts for layer in layers):
        for pattern, name in (*rules.excluded.doubts(names), *rules.overrides.doubts(names)):
            guesses.setdefault(pattern, name)

    experts = _by_scheme(sparse, both_gemms)
    commonest = _commonest(experts)
    return Checkpoint(
        attention=linear(modules.attention, [*dense, *sparse]),
        mlp=linear(modules.mlp, dense),
        shared_experts=linear(modules.shared_experts, sparse),
        experts=commonest,
        other_experts={scheme: layers for scheme, layers in experts.items() if scheme != commonest},
        quantised=True,
        notes=tuple(
            f"What {pattern} covers depends on the modules' names, which are taken to be like {name}. "
            "Check the options above."
            for pattern, name in guesses.items()
        ),
    )


def _by_scheme(layers: Sequence[int], scheme_of: Callable[[int], Scheme]) -> dict[Scheme, list[int]]:
    found = defaultdict(list)
    for layer in layers:
        found[scheme_of(layer)].append(layer)
    return found


def _commonest(layers: Mapping[Scheme, Sequence[int]]) -> Scheme:
    # Unquantised layers do not count, since in a hybrid model many of them do not have the part at all.
    quantised = [scheme for scheme in layers if scheme != UNQUANTISED]
    return max(quantised, key=lambda scheme: len(layers[scheme]), default=UNQUANTISED)
