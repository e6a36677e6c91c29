"""Finds how each linear layer of a model, and its experts, are quantised."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cktune.workloads.models.families.config import Config
from cktune.workloads.models.keys import Keys
from cktune.workloads.models.layers import Layers
from cktune.workloads.models.modules import Modules, find_modules, full_names
from cktune.workloads.models.quant_config import Rules, read_rules, unknown_keys
from cktune.workloads.models.scheme import UNQUANTISED, Scheme


@dataclass(frozen=True)
class Checkpoint:
    """A quantisation config, applied to the modules of a model."""

    rules: Rules = field(default_factory=Rules)
    modules: Modules | None = None
    """None if the checkpoint is not quantised."""
    experts: Scheme = UNQUANTISED
    """The commonest scheme among the layers that quantise their experts."""
    other_experts: Mapping[Scheme, Sequence[int]] = field(default_factory=dict)
    """The layers whose experts have another scheme than `experts`."""
    unknown_keys: Sequence[str] = ()
    notes: Sequence[str] = ()
    _found: dict[tuple[int, tuple[str, ...]], Scheme] = field(default_factory=dict)
    _guesses: dict[str, str] = field(default_factory=dict)

    @property
    def quantised(self) -> bool:
        return self.modules is not None

    @property
    def may_quantise_inputs(self) -> bool:
        schemes = (self.rules.default, self.experts, *self.rules.overrides.values())
        return any(scheme.activations for scheme in schemes)

    def scheme(self, part: str, layer: int, fused: str) -> Scheme:
        """Returns the scheme of a linear layer. `fused` names its modules, as `Linear.modules` does."""
        holders = self.modules.parts[part] if self.modules else ()
        first, *others = dict.fromkeys(
            self.look_up(layer, [f"{holder}.{name}" for name in module.split("|") for holder in holders])
            for module in fused.split()
        )
        return Scheme(other=f"{first} fused with {others[0]}") if others else first

    def look_up(self, layer: int, spellings: Sequence[str], *, experts: bool = False) -> Scheme:
        """Returns the scheme of one module, and records each pattern whose answer rests on its spelling."""
        if (key := (layer, tuple(spellings))) not in self._found:
            names = full_names(layer, spellings)
            for pattern, name in (*self.rules.excluded.doubts(names), *self.rules.overrides.doubts(names)):
                self._guesses.setdefault(pattern, name)
            self._found[key] = self.rules.scheme(names, experts=experts)
        return self._found[key]

    def assumptions(self) -> Iterator[str]:
        """Yields a sentence for each guess about the modules that were asked for so far."""
        for pattern, name in self._guesses.items():
            yield (
                f"What {pattern} covers depends on the modules' names, which are taken to be like {name}. "
                "Check the options above."
            )
        for key in self.unknown_keys:
            yield f"The quantisation key {key} is not understood, and is ignored."

    def difference(self, other: "Checkpoint", layers: Layers) -> str | None:
        """Returns a clause on a part that has another scheme in `other`, or None."""
        if other.experts != self.experts:
            return f"it gives the experts {other.experts}"
        parts = (
            ("MLP", "mlp", layers.dense, "down_proj"),
            ("attention", "attention", layers.attention, "o_proj"),
        )
        for name, part, indices, module in parts:
            for layer in indices:
                if (its := other.scheme(part, layer, module)) != self.scheme(part, layer, module):
                    return f"it gives the {name} of layer {layer} {its}"
        return None


def read_checkpoint(config: Keys, model: Config, layers: Layers) -> Checkpoint:
    """Applies a quantisation `config` to the layers of a model."""
    rules = read_rules(config, {**model.keys, "model_type": model.family.name})
    modules = find_modules(model.family.modules, config)
    checkpoint = Checkpoint(rules, modules, unknown_keys=unknown_keys(config) if model.doubt else ())

    def both_gemms(layer: int) -> Scheme:
        up = checkpoint.look_up(layer, modules.experts_up, experts=True)
        down = checkpoint.look_up(layer, modules.experts_down, experts=True)
        return up if up == down else Scheme(other=f"{up} in the first GEMM, and {down} in the second")

    experts = _by_scheme(layers.sparse, both_gemms)
    commonest = _commonest(experts)
    others = {scheme: indices for scheme, indices in experts.items() if scheme != commonest}
    return replace(checkpoint, experts=commonest, other_experts=others)


def _by_scheme(layers: Sequence[int], scheme_of: Callable[[int], Scheme]) -> dict[Scheme, list[int]]:
    found = defaultdict(list)
    for layer in layers:
        found[scheme_of(layer)].append(layer)
    return found


def _commonest(layers: Mapping[Scheme, Sequence[int]]) -> Scheme:
    # Unquantised layers do not count, since in a hybrid model many of them do not have the part at all.
    quantised = [scheme for scheme in layers if scheme != UNQUANTISED]
    return max(quantised, key=lambda scheme: len(layers[scheme]), default=UNQUANTISED)
