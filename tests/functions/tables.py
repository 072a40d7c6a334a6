"""One pair of functions that lists any table of outcomes, so that examples share a compilation."""

from typing import NamedTuple

import numba
import numpy as np
from hypothesis import strategies as st

import fastrl
from fastrl.kernels.compiler.pointers import array_at

from ..models import generators, random_mask

SHAPE, N_STATES, MOST_ACTIONS, LENGTH = (3, 2), 6, 20, 4
# Compiled code reads it by its address, since a model would keep a copy of a global array.
_TABLE = np.zeros((N_STATES, MOST_ACTIONS, LENGTH, 4))
_ADDRESS, _SIZES = _TABLE.ctypes.data, _TABLE.shape


def _functions(table):
    def outcomes(state, action):
        for probability, to, reward, ends in table()[2 * state[0] + state[1], action]:
            if ends:
                yield probability, (-1, -1), reward, True
            else:
                yield probability, (int(to) // 2, int(to) % 2), reward

    def actions(state):
        for action in range(MOST_ACTIONS - 1, -1, -1):
            if table()[2 * state[0] + state[1], action, :, 0].any():
                yield action

    return outcomes, actions


PLAIN = _functions(lambda: _TABLE)
_outcomes, _actions = _functions(numba.njit(lambda: array_at(_ADDRESS, _SIZES, np.float64)))
COMPILED = numba.njit(_outcomes), _actions
FORMS = {"plain": (PLAIN, None), "compiled": (COMPILED, None), "unstored": (COMPILED, False)}


class Table(NamedTuple):
    probability: np.ndarray  # (S, A, LENGTH), as are the next three
    successor: np.ndarray
    reward: np.ndarray
    ends: np.ndarray
    valid: np.ndarray

    def as_function(self, form, **options):
        """It holds until the next call."""
        (outcomes, actions), store = FORMS[form]
        _TABLE[:] = 0
        _TABLE[:, : self.valid.shape[1]] = np.stack(self[:4], -1) * self.valid[..., None, None]
        actions = range(self.valid.shape[1]) if self.valid.all() else actions
        options = {"shape": SHAPE, "store": store} | options
        return fastrl.MDP.from_function(outcomes, actions=actions, **options)

    def arrays(self):
        """P and R, with a last state that is terminal."""
        (S, A), to = self.valid.shape, np.where(self.ends, N_STATES, self.successor)
        P, R = np.zeros((S + 1, A, S + 1)), np.zeros((S + 1, A))
        np.add.at(P, (*np.indices(to.shape)[:2], to), self.probability)
        R[:S], P[S, :, S] = (self.probability * self.reward).sum(axis=2), 1
        return P, R, np.vstack([self.valid, np.ones(A, bool)])

    def as_matrix(self):
        P, R, valid = self.arrays()
        if not self.ends.any():
            return fastrl.MDP(P[:-1, :, :-1], R[:-1], valid=self.valid)
        return fastrl.MDP(P, R, valid=valid, terminal=np.arange(len(P)) == N_STATES)


@st.composite
def tables(draw, ending=(0, 0, 0.2), n_actions=(1, 2, 3, MOST_ACTIONS)):
    """With repeats, impossible outcomes, masks and termination. Sums of these numbers are exact."""
    rng, shape = draw(generators), (N_STATES, draw(st.sampled_from(n_actions)))
    probability = rng.multinomial(draw(st.sampled_from([1, 8])), [1 / LENGTH] * LENGTH, shape)
    reward = rng.integers(-2, 3, probability.shape) * draw(st.sampled_from([1, 2**-10, 2**12]))
    valid = random_mask(rng, shape) if draw(st.booleans()) else np.ones(shape, bool)
    valid[0] = True  # Every action occurs.
    ends = rng.random(probability.shape) < draw(st.sampled_from(ending))
    return Table(
        probability / probability.sum(axis=2, keepdims=True),
        rng.integers(N_STATES, size=probability.shape),
        reward,
        ends & (probability > 0) & valid[..., None],
        valid,
    )
