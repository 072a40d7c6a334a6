"""The backups of a model that is not stored, which call its function for every outcome."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any, Self

import numpy as np

from ..._utils.terminal import Progress
from ...kernels.compiler.jit import Array
from ...kernels.dp.model import Model
from ...kernels.dp.sweeps import GreedyArgs, Summary
from ...kernels.functions import sweeps
from ...kernels.functions.numbering import UNKNOWN
from ..backups import Backups, Chain
from ..dynamics import Dynamics, rounding_unit
from ..rows import pack
from . import faults
from .calling import Worker, listed_actions, share
from .code import Code
from .compiled import NO_POLICY, ModelExplorer
from .keys import Keys
from .space import Space

STORED_OUTCOMES = 2**25  # This many take 0.7 GB. Beyond that, calling is as fast as reading.
# A policy's rows may be stored up to either of these.
_CHAIN_OUTCOMES, _CHAIN_OUTCOMES_PER_STATE = 2**24, 16
_SHORTLIST, _ACTIONS_PER_PLACE = 8, 8
_FIRST_DRAW, _NEIGHBOURS, _GROWTH = 7, 4, 1 / 7  # See `Unstored.partial_sweeps`.
# With fewer actions, or fewer outcomes for each, partial sweeps cost more than they save.
_PARTIAL_ACTIONS, _PARTIAL_OUTCOMES = 32, 30_000
_NO_WEIGHTS = np.empty((0, 0))
_NO_LISTS = sweeps.Shortlists(np.empty((0, 0), np.uint32), np.empty(0), 0.0)


@dataclass(frozen=True)
class Unstored(Backups):
    """A policy holds the numbers of its actions. Nothing here grows with the number of pairs.

    Attributes
    ----------
    most_actions
        The most actions that a state allows.
    seconds
        How long one thread takes to back up every pair.
    best_reward, best_action
        Each state's greatest expected reward and the first action that has it.
    followed
        If not None, the model has only this policy: (S,) actions or (S, A) probabilities.
    """

    code: Code
    space: Space
    actions: Keys
    n_pairs: int
    most_actions: int
    n_outcomes: int
    longest_row: int
    terminates: bool
    unit: float
    reward_error: float
    deviation: float
    seconds: float
    best_reward: Array
    best_action: Array
    followed: Array | None = None

    @classmethod
    def survey(cls, code: Code, space: Space, pace: float, bar: Progress) -> Self:
        """Check every outcome of every pair. `pace` estimates the seconds that a state takes."""
        actions, n_pairs, most_actions = _number_actions(code, space)
        size, workers, finished = space.size, list[Worker](), list[int]()
        args = np.zeros(size + 1), 0.0, np.empty(size), np.zeros(size, np.uint32), -1.0

        def new_worker() -> Worker:
            workers.append(worker := Worker(code, space, actions, most_actions))
            worker.frame[["surveys", "room", "tolerance"]] = 1, faults.LONGEST, space.tolerance
            return worker

        def check(worker: Worker, begin: int, end: int) -> float:
            began = time.perf_counter()
            if sweeps.greedy_sweep(worker.work, begin, end, args, _NO_LISTS)[0]:
                # Recording the state again finds the outcome that is at fault.
                state = int(np.ravel_multi_index(worker.key, space.sizes))
                ModelExplorer(code, space).count_outcomes(range(state, state + 1))
                raise faults.impure(worker.last_call(actions.keys)[0])
            finished.append(end - begin)
            if worker is workers[0]:
                bar.update(sum(finished))
            return time.perf_counter() - began

        sweeps.greedy_sweep(new_worker().work, 0, 0, args, _NO_LISTS)  # Compiling is not timed.
        workers.clear()
        seconds = sum(share(check, new_worker, size, size * pace))
        found = np.concatenate([worker.frame for worker in workers])
        unit = rounding_unit(longest := found["longest"].max().item())
        counts = n_pairs, most_actions, found["n_outcomes"].sum().item(), longest
        errors = unit, unit * found["cancelled"].max().item(), found["deviation"].max().item()
        terminates = bool(found["terminates"].any())
        return cls(code, space, actions, *counts, terminates, *errors, seconds, *args[2:4])

    @property
    def n_states(self) -> int:
        return self.space.size

    @property
    def n_rows(self) -> int:
        return self.n_pairs if self.followed is None else self.n_states

    @property
    def live(self) -> Array:
        return np.ones(self.n_states, bool)

    @property
    def has_rows(self) -> bool:
        """Only the rows of one policy's actions may be stored, if they are few enough."""
        return self.followed is not None and self.followed.ndim == 1 and self.chain_fits

    @property
    def chain_fits(self) -> bool:
        most = max(_CHAIN_OUTCOMES, _CHAIN_OUTCOMES_PER_STATE * self.n_states)
        return self.longest_row * self.n_states <= min(most, self.space.max_outcomes)

    def stored(self) -> Dynamics:
        return self._stored

    @cached_property
    def _stored(self) -> Dynamics:
        if self.followed is None or not self.has_rows:
            raise ValueError(
                "this needs the model's transitions, which are not stored. Use gamma < 1 or "
                "relative_value_iteration, or else pass store=True to from_function, which takes "
                f"up to {self.n_outcomes * 20 // 10**6 + 1:,} MB"
            )
        explorer = ModelExplorer(self.code, self.space, self.actions.keys, self.followed)
        return pack(explorer.record_policy(), copy=False)[0]

    @property
    def rows(self) -> Array:
        return super().rows if self.followed is None else np.arange(self.n_states + 1)

    def first_policy(self) -> Array:
        return (self.best_action if self.followed is None else self.rows[:-1]).astype(np.uint32)

    def greedy_sweep(self, args: GreedyArgs, lists: sweeps.Shortlists = _NO_LISTS) -> list[Summary]:
        values, gamma, improved, policy, _ = args
        if self.followed is not None:
            return self.policy_sweep(self.followed, values, gamma, improved)
        if gamma:
            return self._run(sweeps.greedy_sweep, self.n_pairs, args, lists)
        switches, change = (
            np.count_nonzero(policy != self.best_action),
            self.best_reward - values[:-1],
        )
        improved[:-1], policy[:] = self.best_reward, self.best_action
        scale = max(abs(values).max(), abs(improved).max())
        return [(change.min(), change.max(), scale, int(switches))]

    def greedy_sweeper(self) -> Callable[[GreedyArgs], list[Summary]]:
        length = min(self.n_rows // self.n_states // _ACTIONS_PER_PLACE, _SHORTLIST)
        return _EliminatingSweeps(self, length).sweep if length else self.greedy_sweep

    def partial_sweeps(self) -> Iterator[Callable[[GreedyArgs], list[Summary]]]:
        """Each state draws a few new actions, and borrows those of its neighbours in the shape.

        Neighbours tend to like the same actions, so what one state draws soon reaches the others.
        Where they do not, the draws grow fast enough that many states switch until all are tried.
        """
        count, sizes = len(self.actions), self.space.sizes
        is_large = count >= _PARTIAL_ACTIONS and self.n_outcomes >= _PARTIAL_OUTCOMES * count
        if not is_large or self.n_rows != count * self.n_states or self.code.actions is not None:
            return
        rng = np.random.default_rng(0)
        order, places = rng.permutation(count), rng.integers(count, size=self.n_states)
        strides = [math.prod(sizes[axis + 1 :]) for axis, size in enumerate(sizes) if size > 1]
        steps = cycle([*strides, *(-stride for stride in strides)])
        begin, end = 0, _FIRST_DRAW
        while begin < count:
            shifts = list(islice(steps, min(2 * len(strides), _NEIGHBOURS) if begin else 0))
            drawn = order.take(places[:, None] + np.arange(begin, end), mode="wrap")
            yield partial(self._try, drawn, shifts)
            begin, end = end, min(end + max(2, round(_GROWTH * end)), count)

    def _try(self, drawn: Array, shifts: list[int], args: GreedyArgs) -> list[Summary]:
        borrowed = [np.roll(args[3], shift) for shift in (0, *shifts)]
        listed = np.column_stack([drawn.astype(np.uint32), *borrowed])
        listed.sort()
        listed[:, 1:][listed[:, 1:] == listed[:, :-1]] = UNKNOWN
        lists = sweeps.Shortlists(listed, np.full(self.n_states, -np.inf), 0.0)
        return self._run(sweeps.greedy_sweep, listed.size, args, lists)

    def policy_sweep(self, policy: Array, values: Array, gamma: float, out: Array) -> list[Summary]:
        """Write r + γ·P·values to `out`, for (S,) uint32 actions or (S, A) probabilities."""
        if policy.ndim == 2:
            arguments = values, gamma, out, NO_POLICY, policy
            return self._run(sweeps.policy_sweep, self.n_pairs, *arguments)
        return self._run(sweeps.policy_sweep, len(policy), values, gamma, out, policy, _NO_WEIGHTS)

    def chain(self, pack: bool) -> Chain:
        return _CalledChain(self)

    def row_values(self, values: Array, gamma: float) -> Array:
        if self.followed is not None:
            self.policy_sweep(self.followed, values, gamma, backups := np.empty(self.n_states))
            return backups
        q = np.full((self.n_states, len(self.actions)), np.nan)
        self._run(sweeps.all_backups, self.n_pairs, values, gamma, q)
        return q.reshape(-1) if self.code.actions is None else q[self.valid()]

    def following(self, policy: Array) -> Self:
        """The model with only one policy: (S,) valid actions, or (S, A) probabilities."""
        if policy.ndim == 2:
            unit = self.unit + rounding_unit(self.most_actions)
            # Rewards of different actions may cancel, each as large as the values allow.
            size = abs(self.row_values(np.zeros(self.n_states + 1), 0.0)).max()
            error = self.reward_error + unit * size
            weights = np.array(policy, np.float64, order="C")
            return replace(self, followed=weights, unit=unit, reward_error=error)
        return replace(self, followed=policy.astype(np.uint32))

    def allowed(self) -> Iterator[tuple[Array, Array]]:
        """Yield the states and the actions of the pairs that a function lists, some at a time."""
        for begin, counts, numbers in listed_actions(self.code, self.space, self.actions):
            yield np.arange(begin, begin + len(counts)).repeat(counts), numbers

    def valid(self) -> Array:
        """The (S, A) flags, which take no memory if every state allows every action."""
        shape = self.n_states, len(self.actions)
        if self.code.actions is None:
            return np.broadcast_to(True, shape)
        valid = np.zeros(shape, bool)
        for pairs in self.allowed():
            valid[pairs] = True
        return valid

    def _run(self, kernel: Callable[..., Any], n_pairs: int, *args: Any) -> list[Any]:
        """Run a kernel of `sweeps` that backs up about `n_pairs` pairs."""
        return share(
            lambda worker, begin, end: worker.run(kernel, begin, end, *args),
            partial(Worker, self.code, self.space, self.actions, self.most_actions),
            self.n_states,
            self.seconds * n_pairs / self.n_pairs,
        )


def _number_actions(code: Code, space: Space) -> tuple[Keys, int, int]:
    """The model's actions, its number of pairs, and the most actions of a state."""
    actions = Keys(code.layout.action, code.action_keys)
    if code.actions is None:
        return actions, space.size * len(actions), len(actions)
    n_pairs = most = 0
    for _, counts, numbers in listed_actions(code, space, actions):
        n_pairs, most = n_pairs + len(numbers), max(most, int(counts.max()))
    return Keys(actions.form, actions.keys[actions.order()]), n_pairs, most


class _EliminatingSweeps:
    """Greedy sweeps that try only a state's shortlist of actions, where that provably suffices."""

    def __init__(self, model: Unstored, length: int) -> None:
        self._model, self._values = model, np.zeros(model.n_states + 1)
        actions = np.empty((model.n_states, length), np.uint32)
        self._lists = sweeps.Shortlists(actions, np.full(model.n_states, np.inf), 0.0)

    def sweep(self, args: GreedyArgs) -> list[Summary]:
        model, drift, (values, gamma, *_) = self._model, self._lists.drift, args
        if not gamma:
            return model.greedy_sweep(args)
        rise = (values - self._values)[: model.n_states + model.terminates].max()
        scale = abs(values).max() + abs(self._values).max() + abs(model.best_reward).max()
        drift += gamma * rise + 8 * model.unit * (scale + abs(drift)) + 2 * model.reward_error
        self._values[:], self._lists = values, self._lists._replace(drift=float(drift))
        return model.greedy_sweep(args, self._lists)


class _CalledChain(Chain):
    """It calls the function in each sweep, until a linear solver asks for a matrix that fits."""

    def __init__(self, model: Unstored) -> None:
        self._model = model
        self._policy = model.best_action if model.followed is None else model.followed
        self.size = max(1, model.n_outcomes * model.n_states // model.n_pairs)
        self._stored: Chain | None = None

    def load(self, policy: Array) -> None:
        if self._model.followed is None and not np.array_equal(policy, self._policy):
            self._policy = policy.copy()
            if self._stored is not None:
                self._record()

    def sweep(self, values: Array, gamma: float, spare: Array, count: int) -> tuple[float, float]:
        if self._stored is not None:
            return self._stored.sweep(values, gamma, spare, count)
        for _ in range(count):
            summaries = self._model.policy_sweep(self._policy, values, gamma, spare)
            values, spare = spare, values
        return min(summary[0] for summary in summaries), max(summary[1] for summary in summaries)

    def matrix(self) -> Model | None:
        model = self._model
        if self._stored is None and model.chain_fits and self._policy.ndim == 1:
            size, room = model.n_states, model.n_states * model.longest_row
            rows, (start, stop) = (
                np.arange(size + 1, dtype=np.uint32),
                np.zeros((2, size), np.uint32),
            )
            empty = Model(
                rows, start, stop, np.zeros(size), np.zeros(room), np.zeros(room, np.uint32)
            )
            errors = model.unit, model.reward_error
            dynamics = Dynamics(empty, self.size, model.longest_row, model.terminates, *errors)
            self._stored = dynamics.chain(pack=False)
            self._record()
        return None if self._stored is None else self._stored.matrix()

    def _record(self) -> None:
        """Overwrite the matrix with the rows of the policy."""
        chain = None if self._stored is None else self._stored.matrix()
        assert chain is not None
        new = self._model.following(self._policy).stored().model
        assert new.successor is not None
        assert chain.successor is not None
        chain.start[:], chain.stop[:], chain.reward[:] = new.start, new.stop, new.reward
        size = len(new.probability)
        chain.probability[:size], chain.successor[:size] = new.probability, new.successor
