"""The solver classes. Construct one, call `run`, and read `V` and `policy`."""

import time
from typing import Any

import numpy as np

import fastrl

from ..._utils import checks as check
from ...kernels.compiler.jit import Array
from .. import _solving
from .._solving import DefaultCap
from . import _layouts, util
from ._arguments import expect, positive, whole
from .error import InvalidError

_TEN, _THOUSAND = DefaultCap(10), DefaultCap(1000)


class MDP:
    """What all solvers share, for S states and A actions.

    Args:
        transitions: An (A, S, S) array, or one (S, S) matrix per action, dense or sparse.
        reward: An array (S,), (S, A) or (A, S, S), or a list of one (S,) or (S, S) per action.
            An action that pays −inf is never taken.
        discount: Above 0, and at most 1.
        epsilon: How far from optimal the policy may be. The values are within half of it.
        max_iter: A cap on the iterations. The solvers' defaults are never applied.

    `P` and `R` hold one matrix and one vector of expected rewards per action. They and the
    settings may be changed between runs.
    """

    V: Any
    policy: Any
    _required: tuple[str, ...] = ()  # the settings that a solver cannot do without

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float | None,
        epsilon: float | None,
        max_iter: int | None,
    ) -> None:
        if discount is not None or "discount" in self._required:
            self.discount = check.number("discount", discount)
            expect(0 < self.discount <= 1, "discount", discount, "above 0 and at most 1")
        if epsilon is not None or "epsilon" in self._required:
            self.epsilon = positive("epsilon", epsilon)
        if max_iter is not None:
            default = isinstance(max_iter, DefaultCap)
            self.max_iter = max_iter if default else whole("max_iter", max_iter, 1)
        matrices = _layouts.transitions(transitions)
        self.S, self.A = matrices[0].shape[0], len(matrices)
        self.P = tuple(matrices)
        self.R: Any = _layouts.reward_vectors(reward, matrices)
        # While `P` holds views of one array, that array can be solved without being stacked anew.
        self._whole = (self.P, matrices) if isinstance(matrices, np.ndarray) else None
        self.verbose, self.iter = False, 0
        self.time: float | None = None
        self.V = self.policy = None
        self._model()  # the fastest check of the probabilities

    def run(self) -> None:
        """Solve the model, and store the results as attributes."""
        began = time.perf_counter()
        self._solve()
        self.time = time.perf_counter() - began
        if self.verbose:
            steps = f" after {self.iter} iterations" if getattr(self, "iter", 0) else ""
            print(f"{type(self).__name__} stopped{steps} in {self.time:.3g} s")

    def setSilent(self) -> None:
        self.verbose = False

    def setVerbose(self) -> None:
        """Make `run` print a line when it ends."""
        self.verbose = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.S:,} states, {self.A:,} actions)"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_whole": None}  # in a copy, `P` no longer views that array

    def _bellmanOperator(self, V: Any = None) -> tuple[Array, Array]:
        """The greedy policy and the backup of `V`, or of `self.V`. Users' subclasses call it."""
        given = np.ravel(self.V if V is None else V)
        values, policy = _solving.greedy_backup(self._model(), self.discount, given)
        return policy, values

    def _solve(self) -> None:
        raise NotImplementedError("MDP solves nothing itself; use a subclass, or define run")

    def _model(self, time_limit: int | None = None) -> fastrl.MDP:
        """Never kept, since nothing tells when the caller writes to the arrays that it shares."""
        whole = self._whole
        P = whole[1] if whole and whole[0] is self.P else _layouts.transitions(self.P)
        R = _layouts.rewards(self.R, self.S, self.A)
        valid = None if isinstance(R, list) else ~np.isneginf(R)
        try:
            return fastrl.MDP.from_action_matrices(
                P, R, valid=valid, time_limit=time_limit, copy=False
            )
        except ValueError as error:
            refusal = InvalidError(str(error))
        util.check(P, R)  # for the more specific errors
        raise refusal

    def _cap(self) -> int | None:
        return _solving.chosen_cap(getattr(self, "max_iter", None))

    def _store(self, v: Array, policy: Array, iterations: int) -> None:
        self.V, self.policy = tuple(v.tolist()), tuple(policy.tolist())
        self.iter += iterations

    def _threshold(self) -> float:
        """The span of a sweep's changes that proves `epsilon`."""
        return self.epsilon * ((1 - self.discount) / self.discount or 1)


class FiniteHorizon(MDP):
    """The optimum over N stages, which end in the (S,) values `h` or zeros.

    Column n of `V`, (S, N + 1), and of `policy`, (S, N), is for stage n.
    """

    _required = ("discount",)

    def __init__(
        self, transitions: Any, reward: Any, discount: float, N: int, h: Any = None
    ) -> None:
        super().__init__(transitions, reward, discount, None, None)
        self.N = whole("N", N, 1, check.MAX_PAIRS // self.S - 1)
        del self.iter
        self.V, self.policy = np.zeros((self.S, self.N + 1)), np.zeros((self.S, self.N), int)
        if h is not None:
            self.V[:, -1] = check.shaped("h", check.floats("h", h).squeeze(), (), (self.S,))

    def _solve(self) -> None:
        model, final = self._model(), check.finite("h", self.V[:, -1])
        found = fastrl.backward_induction(model, self.N, gamma=self.discount, v_final=final)
        self.V, self.policy = found.v.T, found.policy.T


class PolicyIteration(MDP):
    """The optimal values and policy, as exact as float64 can prove, whatever the `eval_type`.

    `max_iter` counts the policies that are evaluated, of which `policy0` is the first.
    """

    _required = ("discount",)

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        policy0: Any = None,
        max_iter: int = _THOUSAND,
        eval_type: int | str = 0,
    ) -> None:
        super().__init__(transitions, reward, discount, None, max_iter)
        if eval_type not in (0, "matrix", 1, "iterative"):
            raise ValueError(f"eval_type is {eval_type!r}; expected 0, 'matrix', 1 or 'iterative'")
        self.eval_type = "matrix" if eval_type in (0, "matrix") else "iterative"
        self.V = np.zeros(self.S)
        if policy0 is None:
            self.policy = np.argmax(self.R, axis=0)
            return
        given = check.numeric("policy0", policy0).copy()
        shapes = (self.S,), (self.S, 1), (1, self.S)
        expect(given.shape in shapes, "policy0's shape", given.shape, f"({self.S},)")
        self.policy = given.reshape(-1)
        for state in np.flatnonzero(~np.isin(self.policy, np.arange(self.A))):
            expect(False, f"policy0[{state}]", self.policy[state], f"0 to {self.A - 1}")

    def _solve(self) -> None:
        model, cap = self._model(), self._cap()
        if cap is None or self.discount == 1:  # at 1, the first policy may have no values
            found = _solving.optimise(
                fastrl.policy_iteration, model, self.discount, None, cap, None
            )
        else:
            first = check.indices("policy", self.policy, self.A)
            found = _solving.improve_policy(model, self.discount, first, cap)
        self._store(found.v, found.policy, found.iterations)


class PolicyIterationModified(PolicyIteration):
    """Values within `epsilon` / 2. As in the original, `max_iter` does not cap the solve."""

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _TEN,
    ) -> None:
        super().__init__(transitions, reward, discount, None, max_iter, "iterative")
        self.epsilon = positive("epsilon", epsilon)
        self.thresh = self._threshold()
        if self.discount < 1:
            self.V += float(np.min(self.R)) / (1 - self.discount)

    def _solve(self) -> None:
        method, model = fastrl.modified_policy_iteration, self._model()
        found = _solving.optimise(method, model, self.discount, self.epsilon, None, None)
        self._store(found.v, found.policy, found.iterations)


class _LP(MDP):
    """The linear program's solution, which is policy iteration's."""

    _required = ("discount",)

    def __init__(self, transitions: Any, reward: Any, discount: float) -> None:
        super().__init__(transitions, reward, discount, None, None)

    def _solve(self) -> None:
        found = _solving.optimise(fastrl.solve, self._model(), self.discount, None, None, None)
        self._store(found.v, found.policy, found.iterations)


class ValueIteration(MDP):
    """Values within `epsilon` / 2, or what `max_iter` sweeps make of `initial_value`."""

    _required = "discount", "epsilon"
    _wrong_length: type[Exception] = AssertionError

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _THOUSAND,
        initial_value: Any = 0,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, max_iter)
        self.thresh = self._threshold()
        start = check.floats("initial_value", initial_value)
        if start.ndim and start.size != self.S:
            raise self._wrong_length(f"initial_value has {start.size} values; expected {self.S}")
        self.V = np.zeros(self.S) + check.finite("initial_value", start.reshape(-1))

    def _solve(self) -> None:
        model, cap = self._model(), self._cap()
        method = fastrl.value_iteration
        found = _solving.optimise(method, model, self.discount, self.epsilon, cap, self.V)
        self._store(found.v, found.policy, found.iterations)


class ValueIterationGS(ValueIteration):
    """The same as `ValueIteration`: a cap counts ordinary sweeps, not Gauss-Seidel ones."""

    _wrong_length = ValueError

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _TEN,
        initial_value: Any = 0,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, max_iter, initial_value)


class RelativeValueIteration(MDP):
    """The best `average_reward` per step, within `epsilon` / 2.

    `V` is the bias, shifted so that the last state's is that gain.
    """

    _required = ("epsilon",)

    def __init__(
        self, transitions: Any, reward: Any, epsilon: float = 0.01, max_iter: int = _THOUSAND
    ) -> None:
        super().__init__(transitions, reward, None, epsilon, max_iter)
        self.discount, self.gain, self.V = 1, 0.0, np.zeros(self.S)
        self.average_reward: float | None = None

    def _solve(self) -> None:
        found = fastrl.relative_value_iteration(
            self._model(),
            tol=self.epsilon / 2 or self.epsilon,
            v0=self.V,
            max_iterations=self._cap(),
        )
        self.gain, self.average_reward = float(found.gain), np.float64(found.gain)
        self._store(found.v - found.v[-1] + found.gain, found.policy, found.iterations)


class QLearning(MDP):
    """Learn the (S, A) table `Q` from `n_iter` steps, restarting at a random state every 100.

    `mean_discrepancy` gets, for every 100 steps, the total change in `Q` divided by 100.
    `numpy.random.seed` makes a run repeatable.
    """

    _BLOCK = 100

    def __init__(self, transitions: Any, reward: Any, discount: float, n_iter: int = 10000) -> None:
        super().__init__(transitions, reward, None, None, whole("n_iter", n_iter, 10_000))
        self.discount = check.fraction("discount", discount)
        self.R = reward  # not averaged: each transition pays its own
        self.Q = np.zeros((self.S, self.A))
        self.mean_discrepancy: list[float] = []

    def _solve(self) -> None:
        model, seed = self._model(self._BLOCK), np.random.randint(2**31)  # noqa: NPY002
        alpha = fastrl.ByVisits(0.5)
        agent = fastrl.QLearning(model, alpha=alpha, gamma=self.discount, epsilon=0.5, seed=seed)
        agent.q = self.Q
        blocks, rest = divmod(self.max_iter, self._BLOCK)
        pairs = np.flatnonzero(model.valid)
        after = agent.q.take(pairs)
        for _ in range(blocks):
            agent.learn(steps=self._BLOCK, progress=False)
            before, after = after, agent.q.take(pairs)
            self.mean_discrepancy.append(abs(after - before).sum() / self._BLOCK)
        agent.learn(steps=rest, progress=False)
        self.Q = agent.q.copy()
        self._store(self.Q.max(axis=1), agent.greedy_policy(), self.max_iter)
