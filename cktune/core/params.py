"""Named values: the problem that is tuned, and the config that is tried on it."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

Value = bool | int | float | str


def spell(value: Value) -> str:
    """Formats a value as users type it. Booleans are lower case, as in TOML, JSON and C++."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class Params(Mapping[str, Value]):
    """An immutable, hashable mapping whose values can also be read as attributes."""

    __slots__ = ("__dict__", "_hash")

    def __init__(self, values: Mapping[str, Value] | None = None, /, **more: Value) -> None:
        self.__dict__.update(values or (), **more)

    def replace(self, **changes: Value) -> Self:
        return type(self)(self.__dict__, **changes)

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __eq__(self, other: object) -> bool:
        return self.__dict__ == (other.__dict__ if isinstance(other, Params) else other)

    def __hash__(self) -> int:
        if not hasattr(self, "_hash"):
            object.__setattr__(self, "_hash", hash(frozenset(self.__dict__.items())))
        return int(self._hash)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; use replace()")

    def __reduce__(self) -> tuple[type[Self], tuple[dict[str, Value]]]:
        # The cached hash is not pickled: string hashes differ between processes.
        return type(self), (self.__dict__,)

    def __str__(self) -> str:
        return " ".join(f"{name}={spell(value)}" for name, value in self.__dict__.items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__dict__})"

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(
            cls,
            handler.generate_schema(dict[str, Value]),
            serialization=core_schema.plain_serializer_function_ser_schema(vars),
        )

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Problem(Params):
    """What to compute: an operator's dimensions, then `dtype`, then every option."""


class Config(Params):
    """How to compute it: a value for every parameter of one implementation."""
