"""What every kind of features shares."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from .._io.writing import Savable
from .._utils import checks as check
from ..kernels.compiler.callbacks import RAISED, compile_callback
from ..kernels.compiler.jit import Array
from ..kernels.features import encoder as kernels

MAX_FEATURES = 2**30
MAX_ACTIVE = 2**24  # for one observation
MAX_INPUTS = 2**18


@cache
def stock_code(body: Callable[..., int]) -> Any:
    return compile_callback(body, kernels.ARGUMENTS, builtin=True)


class Features(Savable):
    """A fixed map from an observation to `n_features` numbers. Call it to see them."""

    n_features: int
    n_inputs: int  # numbers in an observation; 1 for a state index
    n_states: int | None = None  # None unless observations are state indices
    n_active: int  # entries that an observation gives at most; the rest are 0
    dense: bool  # whether those entries are all the features, in order
    alpha_scale: float = 1.0  # what learners multiply alpha by

    def __call__(self, observations: ArrayLike) -> Any:
        """The features of n observations, (n, n_features): an array if `dense`, else SciPy CSR.

        One observation gives an array (n_features,).
        """
        rows, single = self.rows("observations", observations)
        if single and not self.dense:
            indices, values = self.entries("observations", rows)
            return np.bincount(indices[0], values[0], self.n_features).astype(float, copy=False)
        matrix = self.matrix("observations", rows)
        return matrix[0] if single else matrix

    def usual_alpha(self, decay: float = 0.0) -> float:
        """A learner's default step size, if its traces accumulate and decay by so much a step.

        Such a trace can reach 1 / (1 − decay) times the features, so the step shrinks above 0.9.
        """
        return float(f"{self._one_step_alpha() * min(max(10 * (1 - decay), 0.1), 1):.3g}")

    def _one_step_alpha(self) -> float:
        return 0.1

    def rows(self, name: str, observations: Any) -> tuple[Array, bool]:
        """Observations as (n, n_inputs), uncopied if they are an array, and whether it was one."""
        array = check.numeric(name, observations)
        if self.n_inputs == 1 and array.ndim < 2:
            return array.reshape(-1, 1), array.ndim == 0
        if array.shape == (0,):
            return array.reshape(0, self.n_inputs), False
        if array.ndim not in (1, 2) or array.shape[-1] != self.n_inputs:
            expected = f"({self.n_inputs},) or (n, {self.n_inputs})"
            raise ValueError(f"{name} has shape {array.shape}; expected {expected}")
        return np.atleast_2d(array), array.ndim == 1

    def entries(self, name: str, rows: Array, numbers: Any = None) -> tuple[Array, Array]:
        """Indices and values, both (n, k), padded with zeros. Dense kinds give no indices.

        `numbers` are the rows' positions in what the caller was given, for a message.
        """
        room = np.empty if self.mean_active == self.n_active else np.zeros
        indices = room((len(rows), 0 if self.dense else self.n_active), np.uint32)
        values = room((len(rows), self.n_active))
        rows = check.read_only(np.require(rows, np.float64, ["C", "A"]))
        row, longest = kernels.encode_rows(self.encoder, rows, indices, values)
        if row >= 0:
            self.raise_fault(name, row if numbers is None else int(numbers[row]))
        used = slice(longest if len(rows) else None)
        return indices[:, used], values[:, used]

    def matrix(self, name: str, rows: Array, numbers: Any = None) -> Any:
        """The same as an (n, n_features) array if `dense`, and else as SciPy CSR."""
        indices, values = self.entries(name, rows, numbers)
        if self.dense:
            return values
        from scipy.sparse import csr_array

        position = np.int32 if values.size < 2**31 else np.int64
        starts = np.arange(0, values.size + 1, self.n_active, dtype=position)
        parts = values.ravel(), indices.view(np.int32).ravel(), starts
        return csr_array(parts, (len(rows), self.n_features))

    @property
    def mean_active(self) -> float:
        return self.n_active

    @cached_property
    def encoder(self) -> kernels.Encoder:
        """What a kernel needs to call `kernels.features.encode`."""
        header = np.zeros(1, kernels.HEADER)
        # Two threads may both get here, so nothing that the header points to is made here.
        header["errors"], header["segment"] = id(self._errors), self._segment
        header["n_inputs"], header["n_active"] = self.n_inputs, self.n_active
        header["n_states"] = self.n_states or 0
        for k, table in enumerate(self._tables):
            header["tables"][0, k] = table.ctypes.data if type(table) is np.ndarray else id(table)
        return vars(self).setdefault("encoder", kernels.Encoder(self._code().address, header))

    def raise_fault(self, name: str = "observation", *row: int) -> NoReturn:
        """Raise the error of the `encode` that has just failed."""
        header, errors = self.encoder.header[0], self._errors[-1:]
        self._errors.clear()  # compiled callers leave theirs behind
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

    def _define(self, arguments: dict[str, Any], *tables: Any, segment: int = 0) -> None:
        """Keep what makes an equal object, and what the compiled code reads."""
        self._arguments, self._tables, self._segment = arguments, tables, segment
        self._errors: list[BaseException] = []

    def _code(self) -> Any:
        raise NotImplementedError

    @classmethod
    def _rebuild(cls, arguments: dict[str, Any]) -> Self:
        return cls(**arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._rebuild, (self._arguments,)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Features) or type(other) is not type(self):
            return NotImplemented
        mine, theirs = self._arguments, other._arguments
        return mine.keys() == theirs.keys() and all(
            np.array_equal(mine[name], theirs[name]) for name in mine
        )

    def __hash__(self) -> int:
        return hash((type(self), self.n_features, self.n_inputs, self.n_active))

    def __repr__(self) -> str:
        source = f"{self.n_states} states" if self.n_states else f"{self.n_inputs} inputs"
        return f"<{type(self).__name__}: {self.n_features} features of {source}>"
