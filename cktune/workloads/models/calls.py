"""Describes a model's call of an operator, and how the model is split over GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass

from cktune.core.errors import InputError
from cktune.core.params import Value
from cktune.spec.problem import UnsupportedError


@dataclass(frozen=True)
class OperatorCall:
    """One place in a model where an operator runs."""

    widths: tuple[int, ...]
    """The dimensions after the first, which counts rows."""
    options: Mapping[str, Value]
    rows_per_token: int = 1
    dtype: str | None = None
    """Its type, where that is not the model's."""
    uses: tuple[tuple[str, int], ...] = ()
    """The name of each linear layer that makes this call, and how many of them the model has."""


@dataclass(frozen=True)
class Split:
    """The GPUs that share each layer by tensor parallelism, and its experts by expert parallelism."""

    tp: int = 1
    ep: int = 1

    def __post_init__(self) -> None:
        if self.tp > self.ep and self.tp % self.ep:
            raise InputError(f"--ep {self.ep} does not divide --tp {self.tp}. Choose one that does.")

    def __str__(self) -> str:
        return f"tp={self.tp}" + f", ep={self.ep}" * (self.ep > 1)

    def share(self, what: str, total: int) -> int:
        """Returns one GPU's part of a dense layer's heads or width."""
        return _divided(f"--tp {self.tp}", what, total, self.tp)

    def share_or_copy(self, what: str, total: int) -> int:
        """Returns one GPU's part of KV heads or the like. With more GPUs than those, each holds one."""
        return 1 if self.tp % total == 0 else self.share(what, total)

    def experts(self, total: int) -> int:
        return _divided(f"--ep {self.ep}", "experts", total, self.ep)

    def expert_width(self, total: int) -> int:
        flags = f"--tp {self.tp}" + f" over --ep {self.ep}" * (self.ep > 1)
        return _divided(flags, "expert width", total, max(1, self.tp // self.ep))


def cannot_run(operator: str, reason: str) -> UnsupportedError:
    """Returns the error that leaves an operator out, or refuses it if the user named it."""
    return UnsupportedError(f"{operator} cannot run this model: {reason}.", reason)


def _divided(flags: str, what: str, total: int, parts: int) -> int:
    if total % parts:
        raise InputError(f"{flags} does not divide the model's {what} ({total}). Choose one that does.")
    return total // parts
