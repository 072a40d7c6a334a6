"""Read a model in which the agent chooses the next x, while z follows its own Markov chain."""

from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.sparse import compressed, is_sparse
from ..kernels.compiler.jit import Array
from ..kernels.dp.factored import Choices
from ..kernels.dp.model import LEAST_PROBABILITY, SUM_TOLERANCE
from .chance import ShockChance
from .dynamics import EPS, offsets, rounding_unit
from .factored import Factored


def read(reward: Any, shock: Any, normalize: bool) -> tuple[Factored, Array]:
    """The dynamics, and the (X·Z, X) flags of the valid pairs."""
    reward = check.floats("reward", reward)
    if reward.ndim != 3 or reward.shape[0] != reward.shape[2] or not reward.size:
        raise ValueError(f"reward has shape {reward.shape}; expected (X, Z, X), by x, z and next x")
    n_choices, n_shocks, _ = reward.shape
    check.table_size(n_choices * n_shocks, n_choices)
    shock = shock if is_sparse(shock) else check.floats("shock", shock)
    if shock.shape != (n_shocks, n_shocks):
        expected = f"{(n_shocks, n_shocks)}, as reward has shape {reward.shape}"
        raise ValueError(f"shock has shape {shock.shape}; expected {expected}")
    chance = shock_chance(*_entries(shock), reward.shape[:2], normalize)
    valid = np.not_equal(reward, -np.inf, order="C")
    by_row = reward[valid].astype(np.float64, copy=False)
    if not by_row.max(initial=0) < np.inf:
        x, z, action = np.argwhere(~(reward < np.inf))[0]
        raise ValueError(
            f"reward is {reward[x, z, action]} at state ({x}, {z}), action {action}; "
            "expected a finite number, or -inf where not allowed"
        )
    valid = valid.reshape(-1, n_choices)
    return assemble(valid, by_row, chance), valid


def assemble(valid: Array, reward: Array, chance: ShockChance) -> Factored:
    """The dynamics, given the reward of each valid pair."""
    counts, n_choices = np.count_nonzero(valid, axis=1), chance.n_choices
    for state in np.flatnonzero(counts == 0).tolist():
        where = divmod(state, chance.n_shocks)
        raise ValueError(f"state {where} has no valid action with reward above -inf")
    by_x = valid.reshape(n_choices, -1)
    after = np.broadcast_to(np.arange(by_x.shape[1], dtype=np.uint32), by_x.shape)[by_x]
    lengths = np.diff(chance.first).astype(np.int64)
    size = int(counts.reshape(n_choices, -1).sum(axis=0) @ lengths)
    unit = rounding_unit(int(lengths.max()))  # A dense product's zeros add no error.
    return Factored(Choices(offsets(counts), reward, after), chance, size, False, unit, 0.0)


def _entries(shock: Any) -> tuple[Array, Array, Array]:
    """The row, the column and the value of each entry other than 0, in row-major order."""
    if not is_sparse(shock):
        row, column = np.nonzero(shock)
        return row, column, shock[row, column]
    matrix = compressed("shock", shock).copy()
    matrix.data = check.floats("shock", matrix.data)
    matrix.sum_duplicates()
    return np.arange(shock.shape[0]).repeat(np.diff(matrix.indptr)), matrix.indices, matrix.data


def shock_chance(
    row: Array, column: Array, probability: Array, shape: tuple[int, ...], normalize: bool
) -> ShockChance:
    """Check and normalise the entries of a shock matrix, for states of the `shape` (X, Z)."""
    n_choices, n_shocks = shape
    for k in np.flatnonzero(~((probability >= LEAST_PROBABILITY) & (probability < np.inf))):
        entry = check.entry("shock", (row[k], column[k]), probability[k])
        raise ValueError(f"{entry}; expected a probability")
    kept = probability > 0
    row, column, probability = row[kept], column[kept], probability[kept].astype(np.float64)
    totals, lengths = np.bincount(row, probability, n_shocks), np.bincount(row, minlength=n_shocks)
    deviation, scalable = abs(totals - 1), (totals > 0) & (totals < np.inf)
    for z in np.flatnonzero(~scalable if normalize else deviation > SUM_TOLERANCE):
        hint = ", or pass normalize=True to rescale it" if scalable[z] else ""
        raise ValueError(f"row {z} of shock sums to {totals[z]:.7g}; expected 1{hint}")
    if deviation.max() > (lengths.max() + 4) * EPS / 2:  # So a saved model keeps its bits.
        probability /= totals[row]
    return ShockChance(offsets(lengths), column.astype(np.uint32), probability, n_choices)
