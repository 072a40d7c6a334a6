"""A backup in two steps: the expectations w = Chance·v, and then the choice among them."""

import math
from typing import NamedTuple

from ..compiler import simd
from ..compiler.intrinsics import keep_scalar, select, trailing_zeros
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch
from .model import OUTCOMES_AHEAD, prefetch_outcomes
from .sweeps import GreedyArgs, Summary, record

NO_RUN = 2**32 - 1
_LANES, _AHEAD = unsigned(simd.LANES), 256


class Choices(NamedTuple):
    """The valid pairs of a model. The backup of row k is reward[k] + γ·w[after[k]].

    Attributes
    ----------
    rows, reward
        As in `Model`.
    after : uint32
        Each row's afterstate, which is the row of Chance that it leads to.
    """

    rows: Array
    reward: Array
    after: Array


@inline
def _best_of_any(choices: Choices, w: Array, first: int, stop: int) -> tuple[float, int]:
    best, chosen = -math.inf, first
    for row in range(first, stop):
        prefetch_outcomes(choices.reward, choices.after, row, OUTCOMES_AHEAD)
        value = choices.reward[row] + w[0, choices.after[row]]
        chosen, best = select(value > best, row, chosen), max(best, value)
    return best, chosen


@inline
def _eight(reward: Array, w: Array, row: int, shift: int) -> Array:
    return simd.add(simd.load(reward, 0, row, 0.0), simd.load(w, 0, row + shift, 0.0))


@inline
def _best_of_run(reward: Array, w: Array, first: int, stop: int, after: int) -> tuple[float, int]:
    """`_best_of_any` for over eight rows whose afterstates are consecutive from `after` on.

    The last eight rows may overlap those before them.
    """
    shift, last = after - first, stop - _LANES
    lanes = simd.where(ZERO, simd.zeros(), -math.inf)
    for row in range(first, stop, _LANES):
        prefetch(reward, (0, signed(row) + _AHEAD))
        lanes = simd.order(_eight(reward, w, min(row, last), shift), lanes)[0]  # This skips NaN.
    best = simd.greatest(lanes)
    row, bits = first, simd.at_least(_eight(reward, w, first, shift), best)
    while bits == ZERO and row < last:
        row = min(row + _LANES, last)
        bits = simd.at_least(_eight(reward, w, row, shift), best)
    return best, row + trailing_zeros(bits) % _LANES


@kernel
def choose(
    begin: int, end: int, choices: Choices, runs: Array, reward: Array, w: Array, args: GreedyArgs
) -> Summary:
    """`greedy_sweep`, where `reward` is that of `choices` and `w` is γ·w, each with one row.

    If a state has over eight rows whose afterstates are consecutive, `runs` may hold the first of
    those. Otherwise it holds NO_RUN.
    """
    values, _, improved, policy, margin = args
    summary = math.inf, -math.inf, 0.0, 0
    for state in range(unsigned(begin), unsigned(end)):
        first, stop = unsigned(choices.rows[state]), unsigned(choices.rows[state + ONE])
        if first == stop:
            continue
        old_row = unsigned(policy[state])
        if runs[state] != NO_RUN:
            best, chosen = _best_of_run(reward, w, first, stop, unsigned(runs[state]))
        else:
            best, chosen = _best_of_any(choices, w, first, stop)
        if margin >= 0 and best - (reward[0, old_row] + w[0, choices.after[old_row]]) <= margin:
            chosen = old_row
        improved[state], policy[state] = best, chosen
        summary = record(summary, values[state], best, chosen != old_row)
    return summary


@kernel
def follow(reward: Array, after: Array, w: Array, gamma: float, result: Array) -> None:
    """result[k] = reward[k] + γ·w[after[k]]."""
    for k in range(ZERO, unsigned(len(after))):
        result[k] = reward[k] + gamma * w[after[k]]


@kernel
def expect_shock(
    begin: int, end: int, shock: Array, values: Array, panels: Array, tiles: Array, w: Array
) -> None:
    """w[z, x] = Σ shock[z, z′]·values[x·Z + z′], for the blocks begin:end of eight x each.

    `shock` is (blocks of TILE_ROWS z, z′, z in its block), padded with zeros. The scratch `panels`
    and `tiles` hold a (Z, 8) and a (TILE_ROWS, 8) array for each block of x. BLAS is no faster,
    and its spinning threads make it many times slower on a busy machine.
    """
    n_shocks, n_choices = w.shape
    panel, tile = panels[begin], tiles[begin]
    for first in range(begin * simd.LANES, end * simd.LANES, simd.LANES):
        for lane in range(ZERO, _LANES):
            state = unsigned(min(first + signed(lane), n_choices - 1) * n_shocks)
            for z in range(ZERO, unsigned(n_shocks)):
                panel[z, lane] = values[state + z]
                keep_scalar()
        for block in range(len(shock)):
            for k in range(simd.TILE_ROWS):
                simd.store(tile, k, 0, simd.zeros())
            simd.add_tile(tile, shock[block], panel, n_shocks, 0, 0)
            for k in range(min(simd.TILE_ROWS, n_shocks - block * simd.TILE_ROWS)):
                simd.store(w, block * simd.TILE_ROWS + k, first, simd.load(tile, k, 0, 0.0))


@kernel
def shock_sweeps(
    shock: tuple[Array, Array, Array, Array],
    policy: tuple[Array, Array, Array],
    values: Array,
    gamma: float,
    spare: Array,
    count: int,
) -> None:
    """`count` times `expect_shock` and `follow`, writing to `spare` and `values` in turn.

    `shock` is (shock, panels, tiles, w), and `policy` is (reward, after, w as one axis).
    """
    (blocks, panels, tiles, w), (reward, after, flat) = shock, policy
    for _ in range(count):
        expect_shock(signed(0), len(panels), blocks, values, panels, tiles, w)
        follow(reward, after, flat, gamma, spare)
        values, spare = spare, values
