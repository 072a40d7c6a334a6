"""One walk on a torus, for Python and Numba. `worlds.c` has the same."""

import ctypes

import numba
import numpy as np
from numba.extending import register_jitable

SIDE, N_ACTIONS, FAR = 20, 3, 2**62
N_STATES = SIDE * SIDE


@register_jitable
def move(state, action, step):
    """The next state, the reward, and whether the episode terminates or is truncated."""
    reached = (state * 7 + action * 31 + step % 5) % N_STATES
    return reached, (state + action) % 7 - 3.0, reached % 41 == 0, step % 50 == 49


@register_jitable
def as_number(state):
    return state


@register_jitable
def as_pair(state):
    return state // SIDE, state % SIDE


@register_jitable
def as_huge(state):
    return state - FAR


@register_jitable
def as_huge_pair(state):
    return FAR + state // SIDE, -(state % SIDE)


def as_text(state):
    return f"room {state // SIDE}", (state % SIDE, None) if state % 2 else frozenset([state])


def walker(name):
    def walk(agent, first, last, state=1):
        for step in range(first, last):
            action = agent.act(name(state))
            reached, reward, terminated, truncated = move(state, action, step)
            agent.observe(name(state), action, reward, name(reached), terminated, truncated)
            state = 1 if terminated or truncated else reached
        return state

    return walk


compiled = {name: numba.njit(walker(name)) for name in (as_pair, as_huge, as_huge_pair)}


def table(agent):
    return agent.v if hasattr(agent, "v") else agent.q


def assert_same_values(agent, numbered, name):
    """Also for the states that were never met."""
    np.testing.assert_array_equal(agent.values([name(s) for s in range(N_STATES)]), table(numbered))


def pointer(owner):
    return ctypes.c_void_p(owner.address)
