"""What every kind of features shares."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NoReturn, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._io.state import Savable
from .._utils import checks as check
from ..kernels.compiler.callbacks import RAISED, Callback, compile_callback
from ..kernels.compiler.jit import Array
from ..kernels.features import encoder as kernels
from .spread import Spread

MAX_FEATURES = 2**30
MAX_ACTIVE = 2**24  # for one observation
MAX_INPUTS = 2**18
Positions = Sequence[int] | Array | None


@cache
def builtin_callback(body: Callable[..., int]) -> Callback:
    return compile_callback(body, kernels.ARGUMENTS, builtin=True)


class Features(Savable):
    """The base class of fixed maps from an observation to `n_features` numbers.

    Call an instance on observations to get their features. Instances never change, so learners
    and threads can share them. For features of your own, use `FunctionFeatures` or
    `ArrayFeatures`.

    Attributes
    ----------
    n_features : int
        The length of a feature vector.
    n_inputs : int
        The numbers in one observation; 1 for a state index.
    n_states : int or None
        The number of states if observations are state indices, and otherwise None.
    n_active : int
        The most features that can be non-zero for one observation.
    dense : bool
        Whether a batch gives an array, and not a sparse matrix.
    alpha_scale : float
        The factor by which learners multiply their step size `alpha`.

    Examples
    --------
    >>> features = fastrl.TileCoding([0, 0], [1, 1], tilings=8, tiles=4)
    >>> isinstance(features, fastrl.Features), features.n_features, features.n_active
    (True, 200, 8)
    >>> features([0.5, 0.5]).shape, features([[0.5, 0.5], [0.1, 0.9]]).shape
    ((200,), (2, 200))
    """

    n_features: int
    n_inputs: int
    n_states: int | None = None
    n_active: int
    dense: bool
    alpha_scale: float = 1.0
    _arguments: dict[str, Any]
    _tables: tuple[Any, ...]
    _code: Callable[..., int] | Callback  # A kernel is compiled only when it is first needed.
    _segment: int = 0  # See kernels.HEADER.
    _errors: list[BaseException]
    _spread: Spread | None = None  # These two check the bounds of box features.
    _judge: Callable[[int, int], None] | None = None

    def __call__(self, observations: ArrayLike) -> Any:
        """Compute the features of one observation or of a batch.

        Parameters
        ----------
        observations : array_like
            Of shape (n_inputs,) or (n, n_inputs). With one input, a number or shape (n,).

        Returns
        -------
        ndarray or scipy.sparse.csr_array
            An array (n_features,) for one observation. For a batch, (n, n_features), which is
            sparse unless `dense`.
        """
        rows, single = self.rows("observations", observations)
        if single and not self.dense:
            indices, values = self.entries("observations", rows)
            return np.bincount(indices[0], values[0], self.n_features).astype(float, copy=False)
        matrix = self.matrix("observations", rows)
        return matrix[0] if single else matrix

    def usual_alpha(self, decay: float = 0.0) -> float:
        """Return the step size that learners use with these features by default.

        Parameters
        ----------
        decay : float, default 0
            The factor γλ by which accumulating traces decay at each step. Such a trace can reach
            1 / (1 − decay) times the features, so the step size shrinks for a decay above 0.9.

        Returns
        -------
        float
            The step size, before it is multiplied by `alpha_scale`.
        """
        decay = check.fraction("decay", decay)
        return float(f"{self._one_step_alpha() * min(max(10 * (1 - decay), 0.1), 1):.3g}")

    def _one_step_alpha(self) -> float:
        return 0.1

    def rows(self, name: str, observations: ArrayLike) -> tuple[Array, bool]:
        """Check the shape of observations, and arrange them as rows.

        Parameters
        ----------
        name : str
            What error messages call the observations.
        observations : array_like
            One observation or a batch.

        Returns
        -------
        rows : ndarray of shape (n, n_inputs)
            A view of `observations`, if that is an array.
        single : bool
            Whether one observation was given, and not a batch.
        """
        array = check.numeric(name, observations)
        if self.n_states and array.dtype == bool:
            raise TypeError(f"{name} holds booleans; expected the numbers of states")
        if self.n_inputs == 1 and array.ndim < 2:
            return array.reshape(-1, 1), array.ndim == 0
        if array.shape == (0,):
            return array.reshape(0, self.n_inputs), False
        if array.ndim not in (1, 2) or array.shape[-1] != self.n_inputs:
            expected = f"({self.n_inputs},) or (n, {self.n_inputs})"
            raise ValueError(f"{name} has shape {array.shape}; expected {expected}")
        return np.atleast_2d(array), array.ndim == 1

    def entries(self, name: str, rows: Array, numbers: Positions = None) -> tuple[Array, Array]:
        """Compute each observation's active features.

        Parameters
        ----------
        name : str
            What error messages call the observations.
        rows : ndarray of shape (n, n_inputs)
            The observations, as the method `rows` returns them.
        numbers : sequence of int, optional
            The position that error messages give for each row.

        Returns
        -------
        indices : ndarray of shape (n, k)
            Which features are active. It has no columns if `dense`.
        values : ndarray of shape (n, k)
            Their values. A row with fewer than k active features is padded with zeros.
        """
        allocate = np.empty if self.mean_active == self.n_active else np.zeros
        indices = allocate((len(rows), 0 if self.dense else self.n_active), np.uint32)
        values = allocate((len(rows), self.n_active))
        rows = check.read_only(np.require(rows, np.float64, ["C", "A"]))
        row, longest = kernels.encode_rows(self.encoder, rows, indices, values)
        if row >= 0:
            self.raise_fault(name, row if numbers is None else int(numbers[row]))
        used = slice(longest if len(rows) else None)
        return indices[:, used], values[:, used]

    def matrix(self, name: str, rows: Array, numbers: Positions = None) -> Any:
        """Compute the feature matrix of a batch.

        Parameters
        ----------
        name : str
            What error messages call the observations.
        rows : ndarray of shape (n, n_inputs)
            The observations, as the method `rows` returns them.
        numbers : sequence of int, optional
            The position that error messages give for each row.

        Returns
        -------
        ndarray or scipy.sparse.csr_array
            Of shape (n, n_features), and sparse unless `dense`.
        """
        indices, values = self.entries(name, rows, numbers)
        if self.dense:
            return values
        position = np.int32 if values.size < 2**31 else np.int64
        starts = np.arange(0, values.size + 1, self.n_active, dtype=position)
        parts = values.ravel(), indices.view(np.int32).ravel(), starts
        return scipy.sparse.csr_array(parts, (len(rows), self.n_features))

    @property
    def mean_active(self) -> float:
        """The mean number of active features of an observation."""
        return self.n_active

    @cached_property
    def encoder(self) -> kernels.Encoder:
        """The addresses through which a kernel computes these features."""
        header = np.zeros(1, kernels.HEADER)
        # Two threads may both run this, so it must not create what the header points to.
        header["errors"], header["segment"] = id(self._errors), self._segment
        header["n_inputs"], header["n_active"] = self.n_inputs, self.n_active
        header["n_states"] = self.n_states or 0
        for k, table in enumerate(self._tables):
            header["tables"][0, k] = table.ctypes.data if type(table) is np.ndarray else id(table)
        code = self._code if isinstance(self._code, Callback) else builtin_callback(self._code)
        call = np.array([code.address, header.ctypes.data], np.uint64)
        return vars(self).setdefault("encoder", kernels.Encoder(call, header))

    def raise_fault(self, name: str = "observation", *row: int) -> NoReturn:
        """Raise the error for the observation that a kernel has just failed to encode.

        Parameters
        ----------
        name : str, default "observation"
            What the message calls the observation.
        *row : int
            Its position, if it was part of a batch.
        """
        header, errors = self.encoder.header[0], self._errors[-1:]
        self._errors.clear()  # Calls from Numba or C leave their exceptions in the list.
        if errors and header["fault"] == RAISED:
            raise errors[0]
        position, culprit = header["position"], header["culprit"]
        which = f"{name}[{row[0]}]" if row else f"the {name}"
        match header["fault"]:
            case kernels.BAD_STATE:
                raise IndexError(
                    f"{which} is {culprit:.16g}; "
                    f"expected an index from 0 to {header['n_states'] - 1}"
                )
            case kernels.BAD_LENGTH:
                raise ValueError(f"{which} has {position} features; expected {self.n_features}")
            case kernels.BAD_FEATURE:
                raise ValueError(
                    f"feature {position} of {which} is {culprit}; expected a finite number"
                )
        raise ValueError(f"{check.entry(name, [*row, position], culprit)}; expected a number")

    def _define(self, arguments: dict[str, Any], code: Any, *tables: Any) -> None:
        """Store the state dict, the code that encodes, and the tables that it reads."""
        self._arguments, self._code, self._tables, self._errors = arguments, code, tables, []

    def _state_dict(self) -> dict[str, Any]:
        return dict(self._arguments)

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        """Call the constructor, which checks the fields.

        Saved weights fit only the same features. So a kind needs a new version if its arguments
        ever give other features, for example through another hash.
        """
        names = inspect.signature(cls).parameters
        return cls(**{name: fields[name] for name in names if name in fields})

    def __setattr__(self, name: str, value: Any) -> None:
        """Kernels and files would keep the old value, so only a constructor may assign."""
        is_public = name[0] != "_" and hasattr(self, name)
        if is_public and sys._getframe(1).f_locals.get("self") is not self:
            raise AttributeError(f"{name} cannot be assigned; features never change")
        object.__setattr__(self, name, value)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Features) or type(other) is not type(self):
            return NotImplemented
        mine, theirs = self._arguments, other._arguments
        equal = (np.array_equal(mine[name], theirs[name]) for name in mine)
        return mine.keys() == theirs.keys() and all(equal)

    def __hash__(self) -> int:
        return hash((type(self), self.n_features, self.n_inputs, self.n_active))

    def __repr__(self) -> str:
        source = f"{self.n_states} states" if self.n_states else f"{self.n_inputs} inputs"
        return f"<{type(self).__name__}: {self.n_features} features of {source}>"
