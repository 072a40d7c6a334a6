"""How a learner holds states and actions: as numbers from 0, or as arrays of one shape."""

from typing import Any

import numpy as np

from .._features.base import Features
from .._utils import checks as check
from .._utils.messages import brief


class Encoding:
    """Reads values as users and envs write them.

    An encoded value is an int or an array of `shape`. A batch of them has one more axis in front.
    """

    shape: tuple[int, ...] = ()
    dtype: np.dtype[Any] = np.dtype(np.int64)
    size: int | None = None  # The number of values, if they are numbered.
    space: Any = None  # The Gymnasium space, where one is needed to read the values.
    labelled = False  # Whether the values are labels of the user's choice.

    def read(self, name: str, given: Any) -> Any:
        """Check and encode one value or a batch. The result may be the caller's own array."""
        raise NotImplementedError

    def read_states(self, name: str, given: Any) -> Any:
        """As `read`, for the states that a user passes, of which a tuple is always one."""
        if isinstance(given, tuple) and not self.takes_tuple(given):
            raise ValueError(
                f"{name} is {brief(given)}, which does not fit the agent's {self}. A tuple is one "
                "state; a batch is a list or an array"
            )
        return self.read(name, given)

    def takes_tuple(self, given: tuple[Any, ...]) -> bool:
        try:
            return check.numeric("state", given).shape == self.shape
        except (TypeError, ValueError):
            return False

    def count(self, encoded: Any) -> int | None:
        """The length of a batch, or None for one value."""
        return None if type(encoded) is int or encoded.ndim == len(self.shape) else len(encoded)

    def split(self, name: str, batch: Any) -> list[Any]:
        """The values of a batch, still unchecked."""
        listed = check.holds_objects(batch)
        return list(batch if listed else np.atleast_1d(check.numeric(name, batch)))

    def decode(self, encoded: Any) -> Any:
        """The form in which an env or a user's function expects an encoded value."""
        return encoded


class Numbered(Encoding):
    """The integers from `first` on, as in a Discrete space, encoded as their offsets from it."""

    size: int

    def __init__(self, size: int, first: int = 0, space: Any = None) -> None:
        self.size, self.first, self.space = size, first, space

    def __repr__(self) -> str:
        return f"{self.size:,} states" + (f" from {self.first}" if self.first else "")

    def read(self, name: str, given: Any) -> Any:
        if type(given) is np.int64:
            given = int(given)
        if type(given) is int and 0 <= given - self.first < self.size:
            return given - self.first
        array = check.numeric(name, given)
        array = array if array.ndim < 2 else check.column(name, array)
        numbers = check.indices(name, array, self.size, first=self.first)
        return numbers if array.ndim else int(numbers)

    def decode(self, encoded: Any) -> Any:
        return encoded + self.first


class Vectors(Encoding):
    """The float64 inputs of linear features."""

    dtype = np.dtype(np.float64)

    def __init__(self, features: Features) -> None:
        self._features, self.shape = features, (features.n_inputs,)

    def __repr__(self) -> str:
        return f"{self.shape[0]:,} inputs"

    def read(self, name: str, given: Any) -> Any:
        rows, single = self._features.rows(name, given)
        single = single or np.shape(given) == (1,)  # An env with one input gives this shape.
        return check.finite(name, np.array(rows[0] if single else rows, np.float64))
