"""Random models for property tests."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from hypothesis import strategies as st

import fastrl

from . import reference

generators = st.integers(0, 2**32).map(np.random.default_rng)


class Model(NamedTuple):
    P: np.ndarray
    R: np.ndarray
    terminal: np.ndarray
    valid: np.ndarray
    sparse: bool

    def mdp(self, **options):
        P, R = self.P, self.R
        if self.sparse:
            P = scipy.sparse.csr_array(P.reshape(-1, len(P)))
            R = scipy.sparse.csr_array(R.reshape(P.shape)) if R.ndim == 3 else R
        return fastrl.MDP(P, R, terminal=self.terminal, valid=self.valid, **options)

    def exact(self):
        return reference.exact_model(self.P, self.R, self.terminal)


def random_mask(rng, shape):
    valid = rng.random(shape) < 0.6
    valid[np.arange(shape[0]), rng.integers(shape[1], size=shape[0])] = True
    return valid


@st.composite
def models(draw, n_actions=(1, 2, 3), deterministic=None, most_states=6):
    """With ties, self-loops, masks, terminal states, float32 rows and each kind of reward."""
    rng = draw(generators)
    shape = S, _ = draw(st.integers(1, most_states)), draw(st.sampled_from(n_actions))
    P = np.eye(S)[rng.integers(S, size=shape)]
    if not (draw(st.booleans()) if deterministic is None else deterministic):
        P += rng.random(P.shape) * (rng.random(P.shape) < 0.5)
    P = P.astype(draw(st.sampled_from([np.float32, np.float64])))
    P /= P.sum(axis=2, keepdims=True)
    R = rng.normal(size=draw(st.sampled_from([(S,), shape, P.shape])))
    R = (R.round() if draw(st.booleans()) else R) * draw(st.sampled_from([1, 1, 1e-3, 1e4]))
    terminal = rng.random(S) < draw(st.sampled_from([0, 0.3]))
    terminal[0] = False
    valid = random_mask(rng, shape) if draw(st.booleans()) else np.ones(shape, bool)
    return Model(P, R, terminal, valid, draw(st.booleans()))
