"""Read a `DiscreteDP`'s arrays, in product form or as state-action pairs."""

from typing import Any

import numpy as np
import scipy.sparse as sp

import fastrl

from ..._mdp.dynamics import as_if_writable, partition
from ..._mdp.rows import NORMALIZE_HINT
from ..._utils import checks as check
from ..._utils import threads
from ..._utils.messages import brief
from ..._utils.sparse import INDEX_TYPES, compressed
from ...kernels.compiler.jit import Array
from ...kernels.dp.checked_sweep import checked_sweep
from ...kernels.dp.model import LEAST_PROBABILITY, SUM_TOLERANCE
from .._solving import expectation

# BLAS multiplies a dense Q of this size faster, as it stays in the cache.
_FOR_BLAS = range(2**13, 2**19)


def arrays(R: Any, Q: Any) -> tuple[Array, Any]:
    """Check that the shapes of R and Q fit. Return them as arrays or CSR, copied only if needed."""
    R, Q = check.numeric("R", R), Q if sp.issparse(Q) else check.numeric("Q", Q)
    fits = Q.ndim == 2 or (Q.ndim == 3 and Q.shape[0] == Q.shape[2])
    if not (fits and R.shape == Q.shape[:-1] and R.size and Q.shape[-1]):
        raise ValueError(
            f"R has shape {R.shape} and Q has shape {Q.shape}; "
            "expected (n, m) and (n, m, n), or (L,) and (L, n) for L state-action pairs"
        )
    return R, compressed("Q", Q) if sp.issparse(Q) and Q.format != "csr" else Q


def pair_indices(name: str, given: Any, n_pairs: int, size: int) -> Array:
    if given is None:
        raise ValueError(f"{name} is None; it is needed when Q has one row per state-action pair")
    indices = check.shaped(name, check.numeric(name, given), (n_pairs,))
    try:
        checked = check.indices(name, indices, size)
    except IndexError as error:
        raise ValueError(*error.args) from None
    return indices if indices.dtype.kind == "i" else checked


def sorting_order(states: Array, actions: Array) -> Array | None:
    """The order that sorts the pairs by state and then by action, or None if they are sorted."""
    keys = pair_keys(states, actions, int(actions.max()) + 1)
    if (keys[1:] > keys[:-1]).all():
        return None
    order = keys.argsort()
    for k in order[1:][np.diff(keys[order]) == 0]:
        raise ValueError(
            f"state {states[k]} and action {actions[k]} are a duplicate pair "
            "in s_indices and a_indices"
        )
    return order


def pair_keys(states: Array, actions: Array, width: int) -> Array:
    keys = np.multiply(states, width, dtype=np.int64)
    keys += actions
    return keys


def output(name: str, out: Any, n_states: int) -> None:
    """Check an optional output array before anything is written to it."""
    if out is None:
        return
    if not (isinstance(out, np.ndarray) and out.dtype.kind in "iuf" and out.flags.writeable):
        raise TypeError(f"{name} is {brief(out)}; expected a writable array of numbers")
    check.shaped(name, out, (n_states,))


def feasible(rewards: Array) -> Array:
    """Flags for the rewards other than −inf. NaN passes here, and `fastrl.MDP` then refuses it."""
    return rewards != -np.inf


def require_feasible(has_action: Array) -> None:
    if not has_action.all():
        raise ValueError(f"state {has_action.argmin()} has no action with a finite reward in R")


def improper_rows(Q: Any) -> Array:
    """Flag the rows that are no probability distribution."""
    with np.errstate(all="ignore"):
        sums, least = Q.sum(axis=-1, dtype=np.float64), Q.min(axis=-1)
    least = least.toarray() if sp.issparse(least) else least
    proper = (abs(np.ravel(sums) - 1) <= SUM_TOLERANCE) & (np.ravel(least) >= LEAST_PROBABILITY)
    return ~proper.reshape(Q.shape[:-1])


def linear_values(R: Array, Q: Any, beta: float) -> Array:
    """Solve v = R + beta·Q·v for rows of any sum. An infinite reward spreads to what reaches it."""
    finite = np.isfinite(R)
    rewards = np.where(finite, R, 0.0)
    if sp.issparse(Q):
        from scipy.sparse.linalg import spsolve

        v = spsolve(sp.csr_array(sp.identity(len(R)) - beta * Q), rewards)
    else:
        v = np.linalg.solve(np.eye(len(R)) - beta * Q, rewards)
    v[~finite] = R[~finite]
    with np.errstate(all="ignore"):
        while beta and (reached := np.isfinite(v) & ~np.isfinite(later := expectation(Q, v))).any():
            v[reached] = later[reached]
    return v


def model(R: Array, Q: Any, first_pairs: Array | None) -> fastrl.MDP:
    """A `fastrl.MDP` that shares the memory of Q. For listed pairs, action k is a state's k-th.

    The user's own action numbers are not used, because programs often number an action by the state
    that it leads to, and an (n, n) table of pairs might not fit in memory.
    """
    n_states = Q.shape[-1]
    counts = None if first_pairs is None else np.diff(first_pairs)
    try:
        if counts is None or (counts == counts[0]).all():
            R = R.reshape(n_states, -1)
            Q = Q if sp.issparse(Q) else Q.reshape(*R.shape, n_states)
            return fastrl.MDP(Q, R, copy=False)
        states = np.repeat(np.arange(n_states), counts)
        ranks = np.arange(len(R)) - (counts.cumsum() - counts)[states]
        return fastrl.MDP.from_pairs(states, ranks, Q, R, copy=False)
    except ValueError as error:
        counted = (
            "" if counts is None else ", and a state's pairs are its actions 0, 1, 2 and so on"
        )
        error.args = (str(error).removesuffix(NORMALIZE_HINT),)
        error.add_note(f"Here P means Q{counted}.")
        raise


def backup(
    R: Any, Q: Any, shape: tuple[int, ...], first_pairs: Array, beta: float, v: Array
) -> tuple[Array, Array] | None:
    """The backup of `v` and each state's best pair, from one pass over R and Q.

    None means that the arrays need converting, are not well formed, or give values not finite.
    """
    if type(R) is not np.ndarray or R.dtype.kind not in "fiu" or R.shape != shape[:-1]:
        return None
    if type(Q) is np.ndarray and Q.shape == shape and Q.flags.c_contiguous:
        first, successor, probability = None, None, Q.reshape(-1, shape[-1])
        if Q.size in _FOR_BLAS:
            with np.errstate(all="ignore"):
                probability = probability.dot(v)
    elif getattr(Q, "format", None) == "csr" and Q.shape == shape:
        first, successor, probability = _flat(Q.indptr), _flat(Q.indices), _flat(Q.data)
        fits = len(first) == len(R) + 1 and len(successor) == len(probability)
        if not (fits and first.dtype in INDEX_TYPES and successor.dtype in INDEX_TYPES):
            return None
    else:
        return None
    if probability.dtype not in check.FLOATS:
        return None
    outcomes, reward = (
        (first, successor, as_if_writable(probability)),
        _flat(R.astype(float, copy=False)),
    )
    result = np.empty(len(v)), np.empty(len(v), np.int64)
    arguments = first_pairs, reward, *outcomes, _flat(v)[None], beta, *result
    bounds = partition(first_pairs, probability.size + 2 * len(reward))
    return result if all(threads.run(checked_sweep, bounds, *arguments)) else None


def _flat(array: Array) -> Array:
    return array if array.ndim == 1 and array.flags.carray else as_if_writable(array.ravel())


def meanings(name: str, given: Any, count: int, exact: bool) -> Array | None:
    """What states or actions stand for: `count` rows, or unless that is `exact`, at least those."""
    if given is None:
        return None
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype.hasobject:
        raise ValueError(f"{name} is {brief(given)}; expected entries of one type and shape")
    if not array.ndim or len(array) < count or (exact and len(array) > count):
        rows = f"{count:,} rows" if exact else f"{count:,} rows or more"
        raise ValueError(f"{name} has shape {array.shape}; expected {rows}")
    return array
