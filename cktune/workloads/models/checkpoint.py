"""Finds how each part of a model is quantised, over all of its layers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cktune.workloads.models.experts import shared_width
from cktune.workloads.models.families.config import Config
from cktune.workloads.models.keys import Keys
from cktune.workloads.models.layers import Layers
from cktune.workloads.models.modules import find_modules, full_names
from cktune.workloads.models.quant_config import read_rules, unknown_keys
from cktune.workloads.models.scheme import UNQUANTISED, Scheme


@dataclass(frozen=True)
class Checkpoint:
    """The scheme of each part: the commonest among the layers that quantise it."""

    attention: Scheme = UNQUANTISED
    mixer: Scheme = UNQUANTISED
    mlp: Scheme = UNQUANTISED
    shared_experts: Scheme = UNQUANTISED
    experts: Scheme = UNQUANTISED
    other_experts: Mapping[Scheme, Sequence[int]] = field(default_factory=dict)
    """The layers whose experts have another scheme than `experts`."""
    quantised: bool = False
    assumed: Sequence[str] = ()
    """A sentence for each guess about how the config is to be read."""
    notes: Sequence[str] = ()

    @property
    def parts(self) -> dict[str, Scheme]:
        return {
            "attention": self.attention,
            "mixer": self.mixer,
            "MLP": self.mlp,
            "shared experts": self.shared_experts,
            "experts": self.experts,
        }

    def difference(self, other: "Checkpoint") -> str | None:
        """Returns a clause on the last part that has another scheme in `other`, or None."""
        parts = reversed(other.parts.items())
        return next((f"it gives the {part} {its}" for part, its in parts if its != self.parts[part]), None)


def read_checkpoint(config: Keys, model: Config, layers: Layers) -> Checkpoint:
    """Applies a quantisation `config` to the layers of a model."""
    rules = read_rules(config, {**model.keys, "model_type": model.family.name})
    modules, dense, sparse = find_modules(model.family.modules, config), layers.dense, layers.sparse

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
        (modules.attention, layers.attention),
        (modules.mlp, dense),
    )
    for names in (full_names(layer, part) for part, indices in parts for layer in indices):
        for pattern, name in (*rules.excluded.doubts(names), *rules.overrides.doubts(names)):
            guesses.setdefault(pattern, name)

    assumed = [
        f"What {pattern} covers depends on the modules' names, which are taken to be like {name}. "
        "Check the options above."
        for pattern, name in guesses.items()
    ]
    if model.doubt:
        assumed += [
            f"The quantisation key {key} is not understood, and is ignored." for key in unknown_keys(config)
        ]
    experts = _by_scheme(sparse, both_gemms)
    commonest = _commonest(experts)
    return Checkpoint(
        attention=linear(modules.attention, layers.attention),
        mixer=linear(modules.mixer, layers.mixer if modules.mixer else ()),
        mlp=linear(modules.mlp, dense),
        shared_experts=linear(modules.shared_experts, sparse if sparse and shared_width(model) else ()),
        experts=commonest,
        other_experts={scheme: layers for scheme, layers in experts.items() if scheme != commonest},
        quantised=True,
        assumed=assumed,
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
