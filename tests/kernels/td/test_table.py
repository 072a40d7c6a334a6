import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastrl.kernels.numerics.rng import RNG, random_bits
from fastrl.kernels.td.control import CONTROL
from fastrl.kernels.td.values.table import (
    TOP_TWO,
    Table,
    cache_greedy_actions,
    choose_action,
    set_value,
)

from ... import reference
from ...models import generators, random_mask


@numba.njit
def assign(table, control, state, action, value):
    set_value(table, control[0], True, np.uint64(state), np.uint64(action), value)


@numba.njit
def choose(table, state, masked, threshold, bits):
    return choose_action(table, np.uint64(state), masked, threshold, bits)


@numba.njit
def draw(rng):
    return random_bits(rng[0])


@given(generators, st.sampled_from([1, 2, 6, 8, 9, 16, 21, 41]), st.booleans(), st.integers(1, 12))
def test_the_remembered_best_follows_every_update(rng, n_actions, masked, n_levels):
    shape = 2, n_actions
    valid = random_mask(rng, shape) if masked else np.ones(shape, bool)
    q = np.where(valid, rng.integers(n_levels, size=shape), -np.inf)
    table = Table(q.copy(), np.empty(2, TOP_TWO), np.empty(2, np.int32))
    cache_greedy_actions(table)
    for _ in range(100):
        state, value = rng.integers(2), float(rng.integers(n_levels))
        action = (
            q[state].argmax() if rng.random() < 0.4 else rng.choice(np.flatnonzero(valid[state]))
        )
        q[state, action] = value
        assign(table, np.zeros(1, CONTROL), state, action, value)
        np.testing.assert_array_equal(table.q, q)
        np.testing.assert_array_equal(table.top_two["best"], q.max(axis=1))
        bits = rng.integers(2**64, dtype=np.uint64)
        chosen = choose(table, state, masked, np.uint64(2**30), bits)
        assert chosen == reference.choose(q[state].tolist(), 0.25, int(bits))


@given(st.integers(0, 2**64 - 1))
def test_the_generator_is_wyrand(seed):
    rng, expected = np.array([(seed,)], RNG), reference.wyrand(seed)
    assert [draw(rng) for _ in range(5)] == [next(expected) for _ in range(5)]
