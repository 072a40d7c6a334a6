"""A solve's result. Importing QuantEcon is slow, so its Markov chain is made when first read."""

import importlib
from collections.abc import ItemsView, Iterator, ValuesView
from dataclasses import dataclass
from typing import Any

from ..._utils.messages import brief


def markov_chain(transitions: Any, state_values: Any) -> Any:
    try:
        markov = importlib.import_module("quantecon.markov")
    except ImportError as error:
        raise ImportError(
            "the controlled chain is a quantecon.MarkovChain, and quantecon cannot be imported; "
            "install it, or take the transition matrix from ddp.RQ_sigma(sigma)"
        ) from error
    return markov.MarkovChain(transitions, state_values)


@dataclass(eq=False)
class PendingChain:
    """Stands for the `mc` entry until that is read."""

    transitions: Any
    state_values: Any

    def __repr__(self) -> str:
        return f"<Markov chain of {self.transitions.shape[0]} states>"


class DPSolveResult(dict[str, Any]):
    """The result of `DiscreteDP.solve`: a dict whose entries are also attributes.

    Parameters
    ----------
    *args, **entries : object
        The entries, given as to `dict`.

    Attributes
    ----------
    v, sigma : ndarray
        The (n,) values and actions.
    num_iter : int
        The number of fastrl's iterations.
    mc : quantecon.MarkovChain
        The chain that `sigma` induces. It is made when first read, and needs QuantEcon installed.
    state_values, action_values : ndarray or None
        Those of the model.
    method : str
        The name of the method that was asked for.
    max_iter, epsilon, k : int, float, int
        Those of the settings that the method has.

    Examples
    --------
    >>> from fastrl.dropin.quantecon import DiscreteDP
    >>> ddp = DiscreteDP([[1, 0], [0, 2]], [np.eye(2)] * 2, 0.9)  # action a leads to state a
    >>> result = ddp.solve("vi")
    >>> result.method, result["epsilon"]
    ('value iteration', 0.001)
    """

    def __init__(self, *args: Any, **entries: Any) -> None:
        super().__init__(*args, **entries)  # dict has no signature for help() to show.

    @property
    def sigma_values(self) -> Any:
        """The `action_values` of the actions in `sigma`, or without any `sigma` itself."""
        meanings = self.get("action_values")
        return self["sigma"] if meanings is None else meanings[self["sigma"]]

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, PendingChain):
            value = self[key] = markov_chain(value.transitions, value.state_values)
        return value

    # dict's own versions of the next five would bypass __getitem__.

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # With this defined, dict(result) and copy() read key by key.

    def get(self, key: str, default: object = None) -> Any:
        """Return an entry, or `default` if there is none.

        Parameters
        ----------
        key : str
            The name of an entry.
        default : object, optional
            What to return for a missing entry.

        Returns
        -------
        object
            The entry's value.
        """
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        """Remove an entry and return it.

        Parameters
        ----------
        key : str
            The name of an entry.
        *default : object
            What to return for a missing entry, instead of raising KeyError.

        Returns
        -------
        object
            The entry's value.
        """
        self.get(key)
        return super().pop(key, *default)

    def items(self) -> Any:
        """Return a view of the entries.

        Returns
        -------
        ItemsView
            The (name, value) pairs.
        """
        return ItemsView(self)

    def values(self) -> Any:
        """Return a view of the entries' values.

        Returns
        -------
        ValuesView
            The values, in the order of the names.
        """
        return ValuesView(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(super().items()),)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no {brief(name)}; it has {', '.join(self)}")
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
