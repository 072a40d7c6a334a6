"""Outcomes drawn from a model, at constant cost per step by Walker's alias method.

The successor S means that the episode terminates.
"""

from typing import NamedTuple

import numpy as np

from ..compiler.intrinsics import local_copy, multiply_high, select
from ..compiler.jit import ONE, ZERO, Array, Record, by_class, inline, kernel, unsigned
from ..compiler.prefetch import prefetch, prefetch_far
from ..numerics.rng import any_bits

# A draw picks one of its row's slots uniformly, then one of the slot's two outcomes.
SLOT = np.dtype(
    [
        ("successor", "u4"),
        ("alias_successor", "u4"),
        ("reward", "f8"),
        ("alias_reward", "f8"),
        ("threshold", "u8"),  # the first outcome's share, out of 2⁶⁴
    ],
    align=True,
)

# An afterstate draws from slots[first:first + count], and adds `shift` to the successor.
AFTERSTATE = np.dtype([("first", "u8"), ("count", "u4"), ("shift", "u4")], align=True)
PAIR = np.dtype([("reward", "f8"), ("after", "u4")])


class Deterministic(NamedTuple):
    start: Array  # SLOT
    successor: Array  # (S·A,) uint32
    reward: Array  # (S·A,) float64


class Stochastic(NamedTuple):
    start: Array  # SLOT
    slots: Array  # SLOT; row s·A + a has slots[first[row]:first[row + 1]]
    first: Array


class Aliased(NamedTuple):
    """A stochastic model whose states a learner cannot all tell apart."""

    start: Array
    slots: Array
    first: Array
    observation: Array  # uint32: the table row of each state, and last the number of rows


class Shared(NamedTuple):
    """A stochastic model whose pairs share their slots, and have one reward each."""

    start: Array
    slots: Array
    afterstates: Array  # AFTERSTATE
    pairs: Array  # (S·A,) PAIR


Simulator = Deterministic | Stochastic | Aliased | Shared


@inline
def _draw(slots: Array, first: int, count: int, rng: Record) -> tuple[int, float]:
    bits = any_bits(rng)
    slot = slots[first + multiply_high(bits, count)]
    own = bits * count < slot.threshold  # the product's lower half is as good as fresh bits
    successor = select(own, slot.successor, slot.alias_successor)
    return unsigned(successor), select(own, slot.reward, slot.alias_reward)


@inline
def draw_start(simulator: Simulator, rng: Record) -> int:
    return _draw(simulator.start, ZERO, unsigned(len(simulator.start)), rng)[0]


def _look_up(model: Deterministic, row: int, rng: Record) -> tuple[int, float]:
    return unsigned(model.successor[row]), model.reward[row]


def _sample(model: Stochastic, row: int, rng: Record) -> tuple[int, float]:
    first = unsigned(model.first[row])
    return _draw(model.slots, first, unsigned(model.first[row + ONE]) - first, rng)


def _sample_shared(model: Shared, row: int, rng: Record) -> tuple[int, float]:
    pair = model.pairs[row]
    after = model.afterstates[pair.after]
    successor, _ = _draw(model.slots, after.first, unsigned(after.count), rng)
    return successor + unsigned(after.shift), pair.reward


# (simulator, s·A + a, rng) -> (successor, reward)
draw_outcome = by_class({Deterministic: _look_up, Shared: _sample_shared, object: _sample})

# (simulator, state) -> the state as a learner sees it
observed = by_class(
    {
        Aliased: lambda model, state: unsigned(model.observation[state]),
        object: lambda model, state: state,
    }
)

# (simulator, s·A): start loading a state's rows while its action is still being chosen.
prefetch_outcomes = by_class(
    {
        Deterministic: lambda model, row: prefetch(model.successor, (row,)),
        Shared: lambda model, row: prefetch(model.pairs, (row,)),
        object: lambda model, row: prefetch(model.first, (row,)),
    }
)


def _prefetch_look_up(model: Deterministic, row: int) -> None:
    prefetch_far(model.successor, (row,))
    prefetch_far(model.reward, (row,))


# (simulator, s·A + a): start loading what `draw_outcome` reads first.
prefetch_pair = by_class(
    {Deterministic: _prefetch_look_up, object: lambda model, row: prefetch_outcomes(model, row)}
)


@inline
def _prefetch_slot(slots: Array, first: int, count: int, rng: Record) -> None:
    prefetch_far(slots, (first + multiply_high(any_bits(local_copy(rng)), count),))


def _prefetch_sample(model: Stochastic, row: int, rng: Record) -> None:
    first = unsigned(model.first[row])
    _prefetch_slot(model.slots, first, unsigned(model.first[row + ONE]) - first, rng)


def _prefetch_shared(model: Shared, row: int, rng: Record) -> None:
    after = model.afterstates[model.pairs[row].after]
    _prefetch_slot(model.slots, after.first, unsigned(after.count), rng)


# (simulator, s·A + a, rng): start loading the outcome that the generator's next draw will pick.
prefetch_draw = by_class(
    {
        Deterministic: lambda model, row, rng: prefetch_pair(model, row),
        Shared: _prefetch_shared,
        object: _prefetch_sample,
    }
)


@kernel
def fill_thresholds(first: Array, probability: Array, slots: Array, share: Array) -> None:
    """Complete slots whose `successor` and `reward` are set. `share` is scratch for one row.

    An outcome that is rarer than average fills the rest of its slot from a likelier one, its donor.
    """
    for row in range(len(first) - 1):
        offset, count = first[row], first[row + 1] - first[row]
        for k in range(count):
            share[k] = probability[offset + k] * count
            _pair(slots[offset + k], slots[offset + k], 0.0)
        donor = 0
        for k in range(count):
            short = k
            # A donor may become rarer than average itself. If k has passed it, fill its slot now.
            while short <= k and share[short] < 1:
                while donor < count and share[donor] < 1:
                    donor += 1
                if donor == count:  # only rounding is left over
                    break
                _pair(slots[offset + short], slots[offset + donor], share[short])
                share[donor] -= 1 - share[short]
                short = donor


@inline
def _pair(slot: Record, alias: Record, share: float) -> None:
    slot.alias_successor, slot.alias_reward = alias.successor, alias.reward
    slot.threshold = unsigned(max(share, 0.0) * 2.0**64)
