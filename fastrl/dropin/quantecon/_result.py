"""A solve's result. Importing QuantEcon is slow, so its Markov chain is made when first read."""

import importlib
from collections.abc import ItemsView, Iterator, ValuesView
from dataclasses import dataclass
from typing import Any


def markov_chain(transitions: Any) -> Any:
    try:
        markov = importlib.import_module("quantecon.markov")
    except ImportError as error:
        raise ImportError(
            "the controlled chain is a quantecon.MarkovChain, and quantecon cannot be imported; "
            "install it, or take the transition matrix from ddp.RQ_sigma(sigma)"
        ) from error
    return markov.MarkovChain(transitions)


@dataclass(eq=False)
class PendingChain:
    transitions: Any

    def __repr__(self) -> str:
        return f"<Markov chain of {self.transitions.shape[0]} states>"


class DPSolveResult(dict[str, Any]):
    """`v`, `sigma`, `num_iter`, `mc`, `method` and the method's settings, by key or attribute."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, PendingChain):
            value = self[key] = markov_chain(value.transitions)
        return value

    # dict's own versions of the next five would bypass __getitem__.

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # with this defined, dict(result) and copy() read key by key

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def items(self) -> Any:
        return ItemsView(self)

    def values(self) -> Any:
        return ValuesView(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(super().items()),)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no {name!r}; it has {', '.join(self)}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        width = 1 + max(map(len, self), default=0)
        lines = [f"{key:>{width}}: {value!r}" for key, value in super().items()]
        return "\n".join(lines) or "DPSolveResult()"
