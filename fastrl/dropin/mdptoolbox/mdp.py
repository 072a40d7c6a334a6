"""The solver classes. Construct one, call `run`, and read `V` and `policy`."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import fastrl

from ..._mdp.rows import NORMALIZE_HINT
from ..._utils import checks as check
from ..._utils import messages
from ...kernels.compiler.jit import Array
from .. import _solving
from . import _arguments as arg
from . import _layouts, _plain, util
from ._layouts import Matrices
from .error import InvalidError

_TEN, _THOUSAND = _solving.DefaultCap(10), _solving.DefaultCap(1000)
_STEPS = "_bellmanOperator", "_computePpolicyPRpolicy", "_evalPolicyIterative", "_evalPolicyMatrix"


class _NotFiniteError(Exception):
    """The original takes the model, but some of its values are infinite."""


class MDP:
    """The base of the solvers: a checked model with S states and A actions, and the settings.

    Parameters
    ----------
    transitions : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    reward : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action. An action
        that pays −inf is never taken.
    discount : float or None
        Above 0, and at most 1.
    epsilon : float or None
        How far from optimal the policy may be.
    max_iter : int or None
        A limit on the iterations.

    Attributes
    ----------
    P, R : tuple
        For each action, its transition matrix and its (S,) expected rewards. These and the settings
        may be changed between runs.
    S, A : int
        The numbers of states and of actions.
    V, policy : tuple or None
        After `run`, each state's value and action.
    iter : int
        The number of fastrl's iterations, summed over all runs.
    time : float or None
        The seconds that the last run took.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> mdptoolbox.mdp.MDP(*mdptoolbox.example.forest(), 0.9, None, None)
    MDP(3 states, 2 actions)
    """

    V: Any
    policy: Any
    _required: tuple[str, ...] = ()  # These settings may not be None.

    def __init__(
        self,
        transitions: Matrices,
        reward: Matrices,
        discount: float | None,
        epsilon: float | None,
        max_iter: int | None,
    ) -> None:
        if discount is not None or "discount" in self._required:
            self.discount = arg.number("discount", discount)
            arg.expect(0 < self.discount <= 1, "discount", discount, "above 0 and at most 1")
        if epsilon is not None or "epsilon" in self._required:
            self.epsilon = arg.positive("epsilon", epsilon)
        if max_iter is not None:
            default = isinstance(max_iter, _solving.DefaultCap)
            self.max_iter = max_iter if default else arg.integer("max_iter", max_iter, 1)
        matrices = _layouts.transitions(transitions)
        self.S, self.A = matrices[0].shape[0], len(matrices)
        self.P = tuple(matrices)
        self.R: Any = _layouts.reward_vectors(reward, matrices)
        # While `P` holds views of one array, that array is solved without a copy.
        self._whole = (self.P, matrices) if isinstance(matrices, np.ndarray) else None
        self.verbose, self.iter = False, 0
        self.time: float | None = None
        self.V = self.policy = None
        with suppress(_NotFiniteError):
            self._model()  # This checks the probabilities, except where a reward bars the action.
        if np.isneginf(self.R).any():
            util.check(matrices, np.stack(self.R, axis=1))

    def run(self) -> None:
        """Solve the model, and store the results as attributes.

        If the values are not finite, as is common at a discount of 1, it warns, and stores the
        values and the policy at which pymdptoolbox's sweeps stop.
        """
        _solving.refuse_overrides(self, *_STEPS)
        began = time.perf_counter()
        try:
            self._solve()
        except (fastrl.NoFiniteValueError, FloatingPointError, _NotFiniteError) as error:
            with np.errstate(all="ignore"):
                self._sweep()
            _solving.warn(f"the values are not finite, and V holds the last sweep's: {error}")
        self.time = time.perf_counter() - began
        if self.verbose:
            steps = f" after {self.iter} iterations" if getattr(self, "iter", 0) else ""
            print(f"{type(self).__name__} stopped{steps} in {self.time:.3g} s")

    def setSilent(self) -> None:
        """Make `run` print nothing, which is the default."""
        self.verbose = False

    def setVerbose(self) -> None:
        """Make `run` print a line when it ends."""
        self.verbose = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.S:,} states, {self.A:,} actions)"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_whole": None}  # In a copy, `P` no longer views that array.

    def _bellmanOperator(self, V: Any = None) -> tuple[Array, Array]:
        """The greedy policy and the backup of `V`, or of `self.V`. Users' subclasses call it."""
        given = check.floats("V", np.ravel(self.V if V is None else V))
        return self._sweeps().backup(check.shaped("V", given, (self.S,)))

    def _solve(self) -> None:
        raise NotImplementedError("MDP solves nothing itself; use a subclass, or define run")

    def _sweep(self) -> None:
        """What takes the place of `_solve` if the values are not finite."""
        self._store(self._sweeps().value_iteration(self._start(), self._threshold(), self._limit()))

    def _sweeps(self) -> _plain.Sweeps:
        P = _layouts.transitions(self.P)
        R = np.array(_layouts.reward_vectors(self.R, P), np.float64)
        return _plain.Sweeps(P, R, getattr(self, "discount", 1.0))

    def _start(self) -> Array:
        return np.zeros(self.S) if self.V is None else np.array(self.V, np.float64).reshape(-1)

    def _limit(self) -> int:
        """The most sweeps. A default applies only where the values can grow without end."""
        if self.discount == 1:
            return getattr(self, "max_iter", None) or _THOUSAND
        return self._cap() or self.S + int(40 / (1 - self.discount))  # The rest is below rounding.

    def _model(self, time_limit: int | None = None) -> fastrl.MDP:
        """The model as a `fastrl.MDP`. It is not cached, because the user may edit `P` or `R`."""
        whole = self._whole
        P = whole[1] if whole and whole[0] is self.P else _layouts.transitions(self.P)
        R = _layouts.rewards(self.R, self.S, self.A)
        try:
            return fastrl.MDP.from_action_matrices(P, R, time_limit=time_limit, copy=False)
        except ValueError as error:
            refusal = InvalidError(str(error).removesuffix(NORMALIZE_HINT))
        util.check(P, R)  # This may raise a more specific error.
        rewards = self._sweeps().R
        if np.isinf(best := rewards.max(axis=0)).any() and not np.isnan(best).any():
            state = np.isinf(best).argmax()
            raise _NotFiniteError(f"the best reward in state {state} is {best[state]}")
        raise refusal

    def _cap(self) -> int | None:
        return _solving.chosen_cap(getattr(self, "max_iter", None))

    def _store(self, found: fastrl.Solution | _plain.Iterate) -> None:
        policy = found.policy
        if self.discount == 1 and not isinstance(found, _plain.Iterate):
            # Of the actions that stay in a state for free, the original reports the first.
            P, R, _ = self._sweeps()
            stays = (np.array([matrix.diagonal() for matrix in P]) == 1) & (R == 0)
            policy = np.where(stays[policy, np.arange(self.S)], stays.argmax(axis=0), policy)
        self.V, self.policy = tuple(found.v.tolist()), tuple(policy.tolist())
        self.iter += found.iterations

    def _threshold(self) -> float:
        """The original's `thresh`: the span of a sweep's changes that guarantees `epsilon`."""
        return getattr(self, "epsilon", 1e-9) * ((1 - self.discount) / self.discount or 1)


class FiniteHorizon(MDP):
    """Solve a model over N stages, by backward induction.

    Parameters
    ----------
    transitions : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    reward : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action. An action
        that pays −inf is never taken.
    discount : float
        Above 0, and at most 1.
    N : int
        The number of stages with a decision.
    h : array_like, optional
        The (S,) values after the last stage. By default, zeros.

    Attributes
    ----------
    V, policy : ndarray
        After `run`, the (S, N + 1) values and the (S, N) actions. Column n is for stage n.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.forest()
    >>> solver = mdptoolbox.mdp.FiniteHorizon(P, R, 0.9, 2)
    >>> solver.run()
    >>> solver.V[:, 0].round(2).tolist()
    [0.81, 3.24, 7.24]
    """

    _required = ("discount",)

    def __init__(
        self,
        transitions: Matrices,
        reward: Matrices,
        discount: float,
        N: int,
        h: ArrayLike | None = None,
    ) -> None:
        super().__init__(transitions, reward, discount, None, None)
        self.N = arg.integer("N", N, 1, check.MAX_PAIRS // self.S - 1)
        del self.iter
        self.V, self.policy = np.zeros((self.S, self.N + 1)), np.zeros((self.S, self.N), int)
        if h is not None:
            self.V[:, -1] = check.shaped("h", check.floats("h", h).squeeze(), (), (self.S,))
            check.require("h", self.V[:, -1], ~np.isnan(self.V[:, -1]), "a number")

    def _solve(self) -> None:
        model, final = self._model(), self.V[:, -1]
        if not np.isfinite(final).all():
            raise _NotFiniteError("h is infinite")
        found = fastrl.backward_induction(model, self.N, gamma=self.discount, v_final=final)
        self.V, self.policy = found.v.T, found.policy.T

    def _sweep(self) -> None:
        sweeps = self._sweeps()
        for stage in reversed(range(self.N)):
            self.policy[:, stage], self.V[:, stage] = sweeps.backup(self.V[:, stage + 1])


class PolicyIteration(MDP):
    """Find the optimal values and policy, as exactly as float64 allows.

    Parameters
    ----------
    transitions : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    reward : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action. An action
        that pays −inf is never taken.
    discount : float
        Above 0, and at most 1.
    policy0 : array_like, optional
        The (S,) actions of the first policy. It is used only with a `max_iter`, or if the
        values are not finite. By default, the actions with the best immediate reward.
    max_iter : int, optional
        A limit on the policies that are evaluated. The default applies only if the values are
        not finite.
    eval_type : {0, 'matrix', 1, 'iterative'}, default 0
        Checked and kept, but without effect: evaluation is always exact.

    Attributes
    ----------
    V, policy : tuple
        After `run`, each state's value and action.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.forest()
    >>> solver = mdptoolbox.mdp.PolicyIteration(P, R, 0.9)
    >>> solver.run()
    >>> np.round(solver.V, 2).tolist(), solver.policy
    ([26.24, 29.48, 33.48], (0, 0, 0))
    """

    _required = ("discount",)

    def __init__(
        self,
        transitions: Matrices,
        reward: Matrices,
        discount: float,
        policy0: ArrayLike | None = None,
        max_iter: int = _THOUSAND,
        eval_type: int | str = 0,
    ) -> None:
        super().__init__(transitions, reward, discount, None, max_iter)
        if eval_type not in (0, "matrix", 1, "iterative"):
            raise ValueError(
                f"eval_type is {messages.brief(eval_type)}; expected 0, 'matrix', 1 or 'iterative'"
            )
        self.eval_type = "matrix" if eval_type in (0, "matrix") else "iterative"
        self.V = np.zeros(self.S)
        if policy0 is None:
            self.policy = np.argmax(self.R, axis=0)
            return
        given = check.numeric("policy0", policy0).copy()
        shapes = (self.S,), (self.S, 1), (1, self.S)
        arg.expect(given.shape in shapes, "policy0's shape", given.shape, f"({self.S},)")
        self.policy = given.reshape(-1)
        # The original compares the actions with S.
        for state in np.flatnonzero(~np.isin(self.policy, np.arange(max(self.S, self.A)))):
            arg.expect(False, f"policy0[{state}]", self.policy[state], f"0 to {self.A - 1}")

    def _solve(self) -> None:
        model, cap = self._model(), self._cap()
        if cap is not None:
            with suppress(fastrl.NoFiniteValueError):  # The first policy may never terminate.
                self._store(_solving.improve_policy(model, self.discount, self._first(), cap))
                return
        self._store(_solving.optimise(model, self.discount, cap=cap))

    def _sweep(self) -> None:
        cap = self._cap() or _THOUSAND
        self._store(self._sweeps().policy_iteration(self._first(), cap))

    def _first(self) -> Array:
        """`policy`, with the action of the best reward in place of any that cannot be taken."""
        rewards, given = self._sweeps().R, np.asarray(self.policy, int)
        exists = (given >= 0) & (given < self.A)
        possible = exists & (rewards[given * exists, np.arange(self.S)] > -np.inf)
        return np.where(possible, given, rewards.argmax(axis=0))


class PolicyIterationModified(PolicyIteration):
    """Find values within `epsilon` / 2 of the optimum, by `fastrl.solve`.

    Parameters
    ----------
    transitions : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    reward : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action. An action
        that pays −inf is never taken.
    discount : float
        Above 0, and at most 1.
    epsilon : float, default 0.01
        How far from optimal the policy may be. The values are within half of it.
    max_iter : int, default 10
        The sweeps for each policy. It is used only if the values are not finite.

    Attributes
    ----------
    V, policy : tuple
        After `run`, each state's value and action.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.forest()
    >>> solver = mdptoolbox.mdp.PolicyIterationModified(P, R, 0.9, epsilon=1e-4)
    >>> solver.run()
    >>> np.round(solver.V, 2).tolist(), solver.policy
    ([26.24, 29.48, 33.48], (0, 0, 0))
    """

    def __init__(
        self,
        transitions: Matrices,
        reward: Matrices,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _TEN,
    ) -> None:
        super().__init__(transitions, reward, discount, None, max_iter, "iterative")
        self.epsilon = arg.positive("epsilon", epsilon)
        self.thresh = self._threshold()
        if self.discount < 1:
            self.V += float(np.min(self.R)) / (1 - self.discount)

    def _solve(self) -> None:
        self._store(_solving.optimise(self._model(), self.discount, self.epsilon))

    def _sweep(self) -> None:
        start = np.nan_to_num(self._start(), neginf=0.0, posinf=0.0)
        sweeps = min(self.max_iter, _THOUSAND)
        self._store(self._sweeps().value_iteration(start, self._threshold(), _THOUSAND, sweeps))


class _LP(MDP):
    """Find the solution of the model's linear program, which is the optimum, by `fastrl.solve`."""

    _required = ("discount",)

    def __init__(self, transitions: Matrices, reward: Matrices, discount: float) -> None:
        super().__init__(transitions, reward, discount, None, None)

    def _solve(self) -> None:
        self._store(_solving.optimise(self._model(), self.discount))


class ValueIteration(MDP):
    """Find values within `epsilon` / 2 of the optimum, or run `max_iter` sweeps towards them.

    Parameters
    ----------
    transitions : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    reward : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action. An action
        that pays −inf is never taken.
    discount : float
        Above 0, and at most 1.
    epsilon : float, default 0.01
        How far from optimal the policy may be. The values are within half of it.
    max_iter : int, optional
        A limit on the sweeps at a discount of 1, where the default applies only if the values are
        not finite. Below 1, as in the original, only assigning the attribute sets a limit.
    initial_value : float or array_like, default 0
        The (S,) values to start from. They affect the result only if `max_iter` is given.

    Attributes
    ----------
    V, policy : tuple
        After `run`, each state's value and action.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.forest()
    >>> solver = mdptoolbox.mdp.ValueIteration(P, R, 0.9, epsilon=1e-4)
    >>> solver.run()
    >>> np.round(solver.V, 2).tolist(), solver.policy
    ([26.24, 29.48, 33.48], (0, 0, 0))
    """

    _required = "discount", "epsilon"
    _wrong_length: type[Exception] = AssertionError

    def __init__(
        self,
        transitions: Matrices,
        reward: Matrices,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _THOUSAND,
        initial_value: ArrayLike = 0,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, max_iter)
        if self.discount < 1 and max_iter is not None:
            self.max_iter = _solving.DefaultCap(self.max_iter)
        self.thresh = self._threshold()
        start = check.floats("initial_value", initial_value)
        if start.ndim and start.size != self.S:
            raise self._wrong_length(f"initial_value has {start.size} values; expected {self.S}")
        check.require("initial_value", start, ~np.isnan(start), "a number")
        self.V = np.zeros(self.S) + start.reshape(-1)

    def _solve(self) -> None:
        model, cap, method = self._model(), self._cap(), fastrl.value_iteration
        if cap is not None and np.isinf(self.V).any():
            raise _NotFiniteError("initial_value is infinite")
        self._store(_solving.optimise(model, self.discount, self.epsilon, cap, self.V, method))


class ValueIterationGS(ValueIteration):
    """Solve as `ValueIteration` does, except that `max_iter` counts Gauss-Seidel sweeps.

    Parameters
    ----------
    transitions : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    reward : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action. An action
        that pays −inf is never taken.
    discount : float
        Above 0, and at most 1.
    epsilon : float, default 0.01
        How far from optimal the policy may be. The values are within half of it.
    max_iter : int, optional
        A limit on the sweeps at a discount of 1, where the default applies only if the values are
        not finite. Below 1, as in the original, only assigning the attribute sets a limit.
    initial_value : float or array_like, default 0
        The (S,) values to start from. They affect the result only if `max_iter` is given.

    Attributes
    ----------
    V, policy : tuple
        After `run`, each state's value and action.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.forest()
    >>> solver = mdptoolbox.mdp.ValueIterationGS(P, R, 0.9, epsilon=1e-4)
    >>> solver.run()
    >>> np.round(solver.V, 2).tolist(), solver.policy
    ([26.24, 29.48, 33.48], (0, 0, 0))
    """

    _wrong_length = ValueError

    def __init__(
        self,
        transitions: Matrices,
        reward: Matrices,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = _TEN,
        initial_value: ArrayLike = 0,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, max_iter, initial_value)

    def _solve(self) -> None:
        found = _solving.optimise(self._model(), self.discount, self.epsilon)
        if self._cap() is not None and not (swept := self._swept()).settled:
            _solving.warn(f"the values did not converge: max_iter is {self.max_iter}; raise it")
            self._store(swept)
        else:
            self._store(found)

    def _sweep(self) -> None:
        self._store(self._swept())

    def _swept(self) -> _plain.Iterate:
        with np.errstate(all="ignore"):
            return self._sweeps().gauss_seidel(self._start(), self._threshold(), self._limit())


class RelativeValueIteration(MDP):
    """Find the best average reward per step, and a policy that earns it.

    Parameters
    ----------
    transitions : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    reward : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action. An action
        that pays −inf is never taken.
    epsilon : float, default 0.01
        The average reward is found to within half of this.
    max_iter : int, optional
        A limit on the iterations. The default applies only if no single average reward exists.

    Attributes
    ----------
    average_reward : float
        After `run`, the best average reward per step.
    V, policy : tuple
        Each state's bias and action. `V` is shifted so that its last entry is `average_reward`.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.forest()
    >>> solver = mdptoolbox.mdp.RelativeValueIteration(P, R, epsilon=1e-4)
    >>> solver.run()
    >>> print(round(solver.average_reward, 2), solver.policy)
    3.24 (0, 0, 0)
    """

    _required = ("epsilon",)

    def __init__(
        self,
        transitions: Matrices,
        reward: Matrices,
        epsilon: float = 0.01,
        max_iter: int = _THOUSAND,
    ) -> None:
        super().__init__(transitions, reward, None, epsilon, max_iter)
        self.discount, self.gain, self.V = 1, 0.0, np.zeros(self.S)
        self.average_reward: float | None = None

    def _solve(self) -> None:
        model, tol, cap = self._model(), self.epsilon / 2 or self.epsilon, self._cap()
        tol = min(tol, sys.float_info.max)
        with _solving.no_warning():
            found = fastrl.relative_value_iteration(model, tol=tol, v0=self.V, max_iterations=cap)
        if found.error_bound > max(tol, 1e-7 * abs(found.v).max()):
            self._sweep()
            limited = cap is not None and found.iterations >= cap
            cause = f"max_iter is {cap}" if limited else "it differs between states"
            _solving.warn(f"the average reward was not found to within epsilon: {cause}")
            return
        self.gain, self.average_reward = float(found.gain), np.float64(found.gain)
        self._store(replace(found, v=found.v - found.v[-1] + found.gain))

    def _sweep(self) -> None:
        last = self._sweeps().value_iteration(self._start(), self.epsilon, self._limit())
        finite = np.isfinite(last.before)
        self.average_reward = np.min(last.v - np.where(finite, last.before, 0))
        v = last.v - (last.before[-1] if finite[-1] else 0)
        self.gain = float(v[-1])
        self._store(last._replace(v=v))


class QLearning(MDP):
    """Learn action values by Q-learning on simulated steps of the model.

    It restarts at a random state every 100 steps, explores with ε = 0.5, and uses the step size
    1/√visits. `numpy.random.seed` makes a run repeatable.

    Parameters
    ----------
    transitions : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    reward : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action. An action
        that pays −inf is never taken.
    discount : float
        From 0 to 1. As in the original, any other number runs too, here with a warning.
    n_iter : int, default 10000
        The number of steps, at least 10,000.

    Attributes
    ----------
    Q : ndarray
        The (S, A) action values.
    V, policy : tuple
        After `run`, each state's greatest action value, and the action that has it.
    mean_discrepancy : list of float
        For every 100 steps, the total change in `Q` divided by 100.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.forest()
    >>> solver = mdptoolbox.mdp.QLearning(P, R, 0.9)
    >>> solver.run()
    >>> solver.Q.shape, len(solver.mean_discrepancy)
    ((3, 2), 100)
    """

    _BLOCK = 100

    def __init__(
        self, transitions: Matrices, reward: Matrices, discount: float, n_iter: int = 10000
    ) -> None:
        super().__init__(transitions, reward, None, None, arg.integer("n_iter", n_iter, 10_000))
        self.discount = arg.number("discount", discount)
        arg.expect(np.isfinite(self.discount), "discount", discount, "a finite number")
        self.R = reward  # Each transition pays its own reward, not the mean.
        self.Q = np.zeros((self.S, self.A))
        self.mean_discrepancy: list[float] = []

    def _solve(self) -> None:
        if not 0 <= self.discount <= 1:
            raise _NotFiniteError(f"discount is {self.discount}, which is not from 0 to 1")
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
        self.V = tuple(self.Q.max(axis=1).tolist())
        self.policy = tuple(agent.greedy_policy().tolist())
        self.iter += self.max_iter

    def _sweep(self) -> None:
        sizes = self._sweeps().q_learning(self.Q, self.max_iter)
        whole = np.reshape(sizes[: len(sizes) - len(sizes) % self._BLOCK], (-1, self._BLOCK))
        self.mean_discrepancy.extend(whole.mean(axis=1))
        self._store(_plain.Iterate(self.Q.max(axis=1), self.Q.argmax(axis=1), self.max_iter, False))
