"""What a run logs of the model that it tunes, so that a report can add up a layer without its config."""

from dataclasses import dataclass

from cktune.core.params import Params, Problem


@dataclass(frozen=True, slots=True)
class ModelId:
    """Identifies a model as it was tuned. Runs with equal ones share a summary."""

    digest: str
    """A hash of the config's content, so that a file which was moved is still the same model."""
    tp: int
    ep: int
    overrides: Params
    """What `--dtype` and `-O` changed."""


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One size and set of options at which a model calls an operator."""

    operator: str
    count: int
    """How often a pass through all layers makes this call. It is 0 where the model as it is never does."""
    names: tuple[str, ...]
    """For `gemm`, the linear layers that make it."""
    problems: dict[int, Problem]
    """The problem at each number of tokens."""


@dataclass(frozen=True, slots=True)
class ModelLayers:
    """The calls that one GPU makes in a model's layers, as far as a run covers them."""

    id: ModelId
    path: str
    """What `--model` said."""
    model_type: str
    layers: int
    calls: tuple[ModelCall, ...]
    operators: tuple[str, ...]
    """Every built-in operator that the model uses, whether this run tunes it or not."""
    counted: bool = True
    """False if the config omits the number of layers. `layers` is then the fewest with every kind."""
    untunable: tuple[tuple[str, str], ...] = ()
    """The parts of the layers that `calls` leaves out, each as an operator's name and a description."""
