"""`DiscreteDP` and `backward_induction`, with QuantEcon's names and arguments."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

import fastrl

from ..._utils import checks as check
from ..._utils.messages import brief
from ..._utils.sparse import compressed
from ...kernels.compiler.jit import Array
from .. import _solving
from . import _forms
from ._result import DPSolveResult, PendingChain, markov_chain

_MOST_POLICIES = 250
_BACKUP = "bellman_operator", "s_wise_max"
_STEPS = *_BACKUP, "compute_greedy", "evaluate_policy", "operator_iteration", "RQ_sigma", "T_sigma"


class DiscreteDP:
    """A discounted dynamic program, with the interface of `quantecon.markov.DiscreteDP`.

    The model has n states. It is given either in product form, with m actions in every state, or as
    a list of L state-action pairs.

    Parameters
    ----------
    R : array_like
        The rewards, (n, m) or (L,). An action that pays −inf is not feasible.
    Q : array_like or sparse matrix
        The transition probabilities, (n, m, n) or (L, n). Only the second form may be sparse.
    beta : float
        The discount, from 0 to 1. At 1, only `backward_induction` can solve the model.
    s_indices, a_indices : array_like, optional
        The (L,) state and action of each pair, in any order. Needed if `Q` is (L, n).
    state_values, action_values : array_like, optional
        What each state and each action stands for, with a row for each. Results pass them on, and
        they may be assigned later. Beside pairs, there may be more actions than any pair names.

    Attributes
    ----------
    R, Q, beta : ndarray, ndarray or sparse matrix, float
        As given, with pairs sorted by state and action. They may be changed or replaced at any
        time, because each call reads them anew.
    num_states, num_sa_pairs : int
        n, and the number of feasible or listed pairs.
    epsilon : float
        The default accuracy of the approximate methods, 1e-3.
    max_iter : int
        It reads as 250, but limits a solve only after you assign it.

    Examples
    --------
    >>> from fastrl.dropin.quantecon import DiscreteDP
    >>> ddp = DiscreteDP([[1, 0], [0, 2]], [np.eye(2)] * 2, 0.9)  # action a leads to state a
    >>> result = ddp.solve()
    >>> result.v.round(3), result.sigma
    (array([18., 20.]), array([1, 1]))
    """

    s_indices: Any  # Both are None in product form.
    a_indices: Any

    def __init__(
        self,
        R: ArrayLike,
        Q: ArrayLike | sp.sparray | sp.spmatrix,
        beta: float,
        s_indices: ArrayLike | None = None,
        a_indices: ArrayLike | None = None,
        state_values: ArrayLike | None = None,
        action_values: ArrayLike | None = None,
    ) -> None:
        if check.fraction("beta", _solving.plain(beta)) == 1:
            warnings.warn("with beta=1 only finite horizons can be solved", stacklevel=2)
        self.R, self.Q = _forms.arrays(R, Q)
        self.beta, self.epsilon = beta, 1e-3
        self.max_iter: int = _solving.DefaultCap(250)
        self.num_states: int = self.Q.shape[-1]
        self._sa_pair, self._sparse, self._shape = self.Q.ndim == 2, sp.issparse(Q), self.Q.shape
        if self._sa_pair:
            self.num_sa_pairs = len(self.R)
            self._index_pairs(s_indices, a_indices)
        else:
            self.num_sa_pairs = _forms.feasible(self.R).sum()
            self.s_indices = self.a_indices = None
            self._first_pairs = np.arange(0, self.R.size + 1, self.R.shape[1])
        if not _forms.feasible(self.R).all():
            _forms.require_feasible(_forms.feasible(self.s_wise_max(self.R)))
        self.state_values, self.action_values = state_values, action_values

    @property
    def state_values(self) -> Any:
        """An array with a row for each state, or None."""
        return self._state_values

    @state_values.setter
    def state_values(self, given: ArrayLike | None) -> None:
        self._state_values = _forms.meanings("state_values", given, self.num_states, exact=True)

    @property
    def action_values(self) -> Any:
        """An array with a row for each action, or None."""
        return self._action_values

    @action_values.setter
    def action_values(self, given: ArrayLike | None) -> None:
        count = 0 if given is None else self._count_actions()
        self._action_values = _forms.meanings("action_values", given, count, not self._sa_pair)

    def _count_actions(self) -> int:
        return int(self.a_indices.max()) + 1 if self._sa_pair else self._shape[1]

    def _meanings(self) -> dict[str, Any]:
        return {"state_values": self.state_values, "action_values": self.action_values}

    def _index_pairs(self, s_indices: Any, a_indices: Any) -> None:
        states = _forms.pair_indices("s_indices", s_indices, len(self.R), self.num_states)
        actions = _forms.pair_indices("a_indices", a_indices, len(self.R), 2**31)
        if (order := _forms.sorting_order(states, actions)) is not None:
            states, actions = states[order], actions[order]
            Q = compressed("Q", self.Q) if self._sparse else self.Q  # This checks indices.
            self.R, self.Q = self.R[order], Q[order]
        counts = np.bincount(states, minlength=self.num_states)
        _forms.require_feasible(counts > 0)
        self.s_indices, self.a_indices = states, actions
        self.a_indptr = np.concatenate([[0], counts.cumsum()])
        self._first_pairs = self.a_indptr.copy()  # A kernel relies on it, so it is private.

    def solve(
        self,
        method: str = "policy_iteration",
        v_init: ArrayLike | None = None,
        epsilon: float | None = None,
        max_iter: int | None = None,
        k: int = 20,
    ) -> DPSolveResult:
        """Solve the infinite-horizon problem by the named method.

        Without a `max_iter`, every method runs `fastrl.solve` to that method's accuracy.

        Parameters
        ----------
        method : str, default "policy_iteration"
            "value_iteration", "policy_iteration", "modified_policy_iteration" or
            "linear_programming", or in short "vi", "pi", "mpi" or "lp".
        v_init : array_like, optional
            The (n,) values to start from. They are used only if `max_iter` is set.
        epsilon : float, optional
            How far from optimal the policy may be. By default, the attribute `epsilon`.
        max_iter : int, optional
            A limit on the iterations. If it stops the solve, a `ConvergenceWarning` says so. By
            default there is none, unless the attribute `max_iter` was assigned.
        k : int, default 20
            The evaluation sweeps per iteration of modified policy iteration.

        Returns
        -------
        DPSolveResult
            The values `v`, the policy `sigma`, and how they were found.
        """
        match method if isinstance(method, str) else None:
            case "value_iteration" | "vi":
                return self.value_iteration(v_init, epsilon, max_iter)
            case "policy_iteration" | "pi":
                return self.policy_iteration(v_init, max_iter)
            case "modified_policy_iteration" | "mpi":
                return self.modified_policy_iteration(v_init, epsilon, max_iter, k)
            case "linear_programming" | "lp":
                return self.linprog_simplex(v_init, max_iter)
        raise ValueError(
            f"method is {brief(method)}; expected value_iteration, policy_iteration, "
            "modified_policy_iteration or linear_programming, or vi, pi, mpi or lp"
        )

    def value_iteration(
        self,
        v_init: ArrayLike | None = None,
        epsilon: float | None = None,
        max_iter: int | None = None,
    ) -> DPSolveResult:
        """Find values within `epsilon` / 2 of the optimum, and a policy within `epsilon`.

        Parameters
        ----------
        v_init : array_like, optional
            The (n,) values to start from. They are used only if `max_iter` is set.
        epsilon : float, optional
            How far from optimal the policy may be. By default, the attribute `epsilon`.
        max_iter : int, optional
            A limit on the iterations. If it stops the solve, a `ConvergenceWarning` says so. By
            default there is none, unless the attribute `max_iter` was assigned.

        Returns
        -------
        DPSolveResult
            The values `v`, the policy `sigma`, and how they were found.
        """
        beta, mdp, start = self._discount(), self._model(), self._start(v_init)
        epsilon, (max_iter, cap) = self._epsilon(epsilon), self._limits(max_iter)
        if cap is not None and start is None:
            start = self.s_wise_max(self.R)
        found = _solving.optimise(mdp, beta, max(epsilon, 0), cap, start, fastrl.value_iteration)
        if found.iterations == cap:
            found = replace(found, policy=_solving.greedy_backup(mdp, beta, found.v)[1])
        return self._result(found, method="value iteration", epsilon=epsilon, max_iter=max_iter)

    def modified_policy_iteration(
        self,
        v_init: ArrayLike | None = None,
        epsilon: float | None = None,
        max_iter: int | None = None,
        k: int = 20,
    ) -> DPSolveResult:
        """Solve as `value_iteration` does, with `k` evaluation sweeps after each greedy one.

        Parameters
        ----------
        v_init : array_like, optional
            The (n,) values to start from. They are used only if `max_iter` is set.
        epsilon : float, optional
            How far from optimal the policy may be. By default, the attribute `epsilon`.
        max_iter : int, optional
            A limit on the iterations. If it stops the solve, a `ConvergenceWarning` says so. By
            default there is none, unless the attribute `max_iter` was assigned.
        k : int, default 20
            The evaluation sweeps per iteration of modified policy iteration.

        Returns
        -------
        DPSolveResult
            The values `v`, the policy `sigma`, and how they were found.
        """
        beta, mdp, start = self._discount(), self._model(), self._start(v_init)
        epsilon, (max_iter, cap) = self._epsilon(epsilon), self._limits(max_iter)
        if cap is not None and start is None:  # From a lower bound, the values only rise.
            rewards = np.asarray(self.R)
            start = np.full(self.num_states, rewards[rewards > -np.inf].min() / (1 - beta))
        method = partial(
            fastrl.modified_policy_iteration,
            sweeps=check.count("k", max(check.number("k", _solving.plain(k)), 0)),
        )
        found = _solving.optimise(mdp, beta, max(epsilon, 0), cap, start, method)
        name = "modified policy iteration"
        return self._result(found, method=name, epsilon=epsilon, max_iter=max_iter, k=k)

    def policy_iteration(
        self, v_init: ArrayLike | None = None, max_iter: int | None = None
    ) -> DPSolveResult:
        """Find the optimal values and policy, as exactly as float64 allows.

        Parameters
        ----------
        v_init : array_like, optional
            The (n,) values to start from. They are used only if `max_iter` is set.
        max_iter : int, optional
            A limit on the iterations. If it stops the solve, a `ConvergenceWarning` says so. By
            default there is none, unless the attribute `max_iter` was assigned.

        Returns
        -------
        DPSolveResult
            The values `v`, the policy `sigma`, and how they were found.
        """
        return self._solve_exactly("policy iteration", v_init, *self._limits(max_iter))

    def linprog_simplex(
        self, v_init: ArrayLike | None = None, max_iter: int | None = None
    ) -> DPSolveResult:
        """Find the solution of the model's linear program, by policy iteration.

        Policy iteration is the simplex method with many pivots at once, so `max_iter` counts
        policies and not pivots. `Q` may be sparse.

        Parameters
        ----------
        v_init : array_like, optional
            The (n,) values to start from. They are used only if `max_iter` is set.
        max_iter : int, optional
            A limit on the iterations. If it stops the solve, a `ConvergenceWarning` says so. By
            default there is none, unless the attribute `max_iter` was assigned.

        Returns
        -------
        DPSolveResult
            The values `v`, the policy `sigma`, and how they were found.
        """
        limit, cap = self._limits(max_iter)
        if max_iter is None:
            limit *= self.num_states
        return self._solve_exactly("linear programming", v_init, limit, cap and limit)

    def _solve_exactly(
        self, name: str, v_init: ArrayLike | None, max_iter: int, cap: int | None
    ) -> DPSolveResult:
        beta, mdp, start = self._discount(), self._model(), self._start(v_init)
        if cap is None:
            found = _solving.optimise(mdp, beta)
        else:
            start = self.s_wise_max(self.R) if start is None else start
            first = _solving.greedy_backup(mdp, beta, start)[1]
            found = _solving.improve_policy(mdp, beta, first, cap)
            found = replace(found, policy=_solving.greedy_backup(mdp, beta, found.v)[1])
        return self._result(found, method=name, max_iter=max_iter)

    def bellman_operator(
        self, v: ArrayLike, Tv: Array | None = None, sigma: Array | None = None
    ) -> Array:
        """Apply the Bellman optimality operator once.

        Parameters
        ----------
        v : array_like
            The (n,) values of the next period.
        Tv : ndarray, optional
            An (n,) array that receives the result.
        sigma : ndarray, optional
            An (n,) array that receives the greedy actions.

        Returns
        -------
        ndarray
            The (n,) new values, in `Tv` if that was given.
        """
        _forms.output("Tv", Tv, self.num_states)
        _forms.output("sigma", sigma, self.num_states)
        if not (type(v) is np.ndarray and v.dtype == np.float64 and v.shape == self._shape[-1:]):
            v = self._values("v", v).astype(np.float64)
        found = _forms.backup(self.R, self.Q, self._shape, self._first_pairs, self._beta(), v)
        if found is None:
            return self.s_wise_max(self._backups(*self._arrays(), v), Tv, sigma)
        if sigma is not None:
            sigma[:] = self._labels(found[1])
        return _written(found[0], Tv)

    def compute_greedy(self, v: ArrayLike, sigma: Array | None = None) -> Array:
        """Find the policy that is greedy on `v`.

        Parameters
        ----------
        v : array_like
            The (n,) values of the next period.
        sigma : ndarray, optional
            An (n,) array that receives the result.

        Returns
        -------
        ndarray
            The (n,) actions, in `sigma` if that was given.
        """
        sigma = np.empty(self.num_states, int) if sigma is None else sigma
        self.bellman_operator(v, sigma=sigma)
        return sigma

    def evaluate_policy(self, sigma: ArrayLike) -> Array:
        """Find the values of following a policy for ever, as exactly as float64 allows.

        Parameters
        ----------
        sigma : array_like
            The (n,) actions of the policy.

        Returns
        -------
        ndarray
            The (n,) values.
        """
        beta, only_action = self._discount(), np.zeros(self.num_states, int)
        R, Q = self.RQ_sigma(sigma)
        with suppress(ValueError):
            return _solving.policy_values(_forms.model(R, Q, None), beta, only_action)
        if not np.isfinite(v := _forms.linear_values(R, Q, beta)).all():
            _solving.warn(
                f"the values of sigma are not finite, as in state {np.isfinite(v).argmin()}"
            )
        return v

    def T_sigma(self, sigma: ArrayLike) -> Callable[[ArrayLike], Array]:
        """Return a policy's Bellman operator as a function.

        Parameters
        ----------
        sigma : array_like
            The (n,) actions of the policy.

        Returns
        -------
        callable
            It maps (n,) values v to R_sigma + beta·Q_sigma·v.
        """
        return partial(self._backups, *self.RQ_sigma(sigma))

    def RQ_sigma(self, sigma: ArrayLike) -> tuple[Array, Any]:
        """Select the entries of `R` and the rows of `Q` that a policy uses.

        Parameters
        ----------
        sigma : array_like
            The (n,) actions of the policy.

        Returns
        -------
        R_sigma : ndarray
            The (n,) rewards.
        Q_sigma : ndarray or sparse matrix
            The (n, n) transition matrix, sparse if `Q` is.
        """
        R, Q = self._arrays()
        width = self._count_actions()
        given = check.shaped("sigma", check.numeric("sigma", sigma), (self.num_states,))
        first = 0 if self._sa_pair else -width  # In product form, they index as in NumPy.
        actions = check.indices("sigma", given, width - first, first=first) + first
        states = np.arange(self.num_states)
        if not self._sa_pair:
            return R[states, actions], Q[states, actions]
        listed = _forms.pair_keys(self.s_indices, self.a_indices, width)
        wanted = _forms.pair_keys(states, actions, width)
        pairs = listed[:-1].searchsorted(wanted)
        check.require("sigma", given, listed[pairs] == wanted, "one of that state's actions")
        return R[pairs], Q[pairs]

    def controlled_mc(self, sigma: ArrayLike) -> Any:
        """Return the Markov chain that a policy induces. This needs QuantEcon installed.

        Parameters
        ----------
        sigma : array_like
            The (n,) actions of the policy.

        Returns
        -------
        quantecon.MarkovChain
            The chain with the transition matrix of `RQ_sigma`.
        """
        return markov_chain(self.RQ_sigma(sigma)[1], self.state_values)

    def operator_iteration(
        self,
        T: Callable[..., Array],
        v: Array,
        max_iter: int,
        tol: float | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> int:
        """Repeat `v[:] = T(v, *args, **kwargs)`.

        Parameters
        ----------
        T : callable
            The function to iterate.
        v : ndarray
            The starting values, which are overwritten with each iterate.
        max_iter : int
            The most calls of `T`.
        tol : float, optional
            Stop after a call that changes every entry by less than this.
        *args, **kwargs : object
            Further arguments of `T`.

        Returns
        -------
        int
            The number of calls that were made.
        """
        count, converged = 0, False
        while count < max_iter and not converged:
            image = T(v, *args, **kwargs)
            converged = tol is not None and np.max(np.abs(image - v)) < tol
            v[:], count = image, count + 1
        return count

    def s_wise_max(
        self, vals: ArrayLike, out: Array | None = None, out_argmax: Array | None = None
    ) -> Array:
        """Take the maximum over each state's actions.

        Parameters
        ----------
        vals : array_like
            A number for each state-action pair, in the shape of `R`.
        out : ndarray, optional
            An (n,) array that receives the result.
        out_argmax : ndarray, optional
            An (n,) array that receives the first action with each maximum.

        Returns
        -------
        ndarray
            The (n,) maxima, in `out` if that was given.
        """
        given = check.shaped("vals", check.numeric("vals", vals), self._shape[:-1])
        _forms.output("out", out, self.num_states)
        _forms.output("out_argmax", out_argmax, self.num_states)
        flat = given.reshape(-1)
        first = self._first_pairs[:-1]
        best = np.maximum.reduceat(flat, first)
        if out_argmax is not None:
            winners = np.flatnonzero(~(flat < best.repeat(np.diff(first, append=flat.size))))
            out_argmax[:] = self._labels(winners[winners.searchsorted(first)] - first)
        return _written(best.astype(np.float64, copy=False), out)

    def to_sa_pair_form(self, sparse: bool = True) -> DiscreteDP:
        """Convert the model to a list of its feasible state-action pairs.

        Parameters
        ----------
        sparse : bool, default True
            Whether the new `Q` is a CSR matrix.

        Returns
        -------
        DiscreteDP
            A new model, or this one if it already lists pairs.
        """
        if self._sa_pair:
            return self
        R, Q = self._arrays()
        feasible = np.nonzero(_forms.feasible(R))
        rows = sp.csr_matrix(check.floats("Q", Q[feasible])) if sparse else Q[feasible]
        return DiscreteDP(
            R[feasible], rows, self.beta, feasible[0], feasible[1], **self._meanings()
        )

    def to_product_form(self) -> DiscreteDP:
        """Convert the model to (n, m) rewards and dense (n, m, n) transitions.

        Returns
        -------
        DiscreteDP
            A new model in which unlisted pairs pay −inf, or this one if it has that form.
        """
        if not self._sa_pair:
            return self
        R, Q = self._arrays()
        width = self._count_actions() if self.action_values is None else len(self.action_values)
        shape, pairs = (self.num_states, width), (self.s_indices, self.a_indices)
        rewards, transitions = np.full(shape, -np.inf), np.zeros((*shape, self.num_states))
        rewards[pairs], transitions[pairs] = R, Q.toarray() if sp.issparse(Q) else Q
        return DiscreteDP(rewards, transitions, self.beta, **self._meanings())

    def _shaped_arrays(self) -> tuple[Array, Any]:
        """`_arrays` without the pass over a sparse Q's indices, which building a model makes."""
        R, Q = _forms.arrays(self.R, self.Q)
        return R, check.shaped("Q", Q, self._shape)

    def _arrays(self) -> tuple[Array, Any]:
        R, Q = self._shaped_arrays()
        return R, compressed("Q", Q) if sp.issparse(Q) else Q

    def _backups(self, R: Array, Q: Any, v: ArrayLike) -> Array:
        """R + beta·Q·v. Like the original, it takes infinite values, and rows of any sum."""
        v, beta = self._values("v", v), self._beta()
        rows = Q if sp.issparse(Q) else Q.reshape(-1, len(v))
        with np.errstate(all="ignore"):
            later = beta * _solving.expectation(rows, v).reshape(R.shape) if beta else 0.0
            return np.where(_forms.feasible(R), R + later, -np.inf)

    def _model(self) -> fastrl.MDP:
        """The model as a `fastrl.MDP`. It is not cached, because the user may edit `R` or `Q`."""
        _solving.refuse_overrides(self, *_STEPS)
        R, Q = self._shaped_arrays()
        first_pairs = self.a_indptr if self._sa_pair else None
        try:
            return _forms.model(R, Q, first_pairs)
        except ValueError:
            if (avoided := self._avoided(*self._arrays())) is None:
                raise
        return _forms.model(np.where(avoided, -np.inf, R), Q, first_pairs)

    def _avoided(self, R: Array, Q: Any) -> Array | None:
        """Flag the rows of `Q` that are no distribution, if the optimal policy takes none of them.

        Programs bar an action with a large penalty, and leave its row empty. The original checks
        only the rows of the policy that it returns.
        """
        improper = _forms.improper_rows(Q)
        if not improper.any() or np.isnan(R).any():
            return None
        sigma = self.compute_greedy(np.zeros(self.num_states))
        for _ in range(_MOST_POLICIES):
            v = _forms.linear_values(*self.RQ_sigma(sigma), self._beta())
            if not np.isfinite(v).all():
                return None
            before, sigma = sigma, self.compute_greedy(v)
            if np.array_equal(before, sigma):
                break
        return None if _forms.improper_rows(self.RQ_sigma(sigma)[1]).any() else improper

    def _labels(self, policy: Array) -> Array:
        """Translate the actions of `_model`, which count a state's pairs, to the user's."""
        if not self._sa_pair:
            return policy
        return self.a_indices[self.a_indptr[:-1] + policy].astype(int, copy=False)

    def _beta(self) -> float:
        beta = self.beta
        return check.fraction("beta", beta if type(beta) is float else _solving.plain(beta))

    def _discount(self) -> float:
        if (beta := self._beta()) == 1:
            raise NotImplementedError(
                "beta is 1; use backward_induction, or fastrl.solve for a model whose episodes end"
            )
        return beta

    def _values(self, name: str, v: ArrayLike) -> Array:
        given = check.shaped(name, check.floats(name, v), (self.num_states,))
        check.require(name, given, ~np.isnan(given), "a number")
        return given

    def _broadcast(self, name: str, v: ArrayLike) -> Array:
        given = check.floats(name, v).squeeze()
        return self._values(name, given if given.ndim else np.full(self.num_states, given))

    def _start(self, v_init: ArrayLike | None) -> Array | None:
        """A guess that is infinite somewhere, as log(0) is, gives way to the default."""
        start = None if v_init is None else self._broadcast("v_init", v_init)
        return start if start is not None and np.isfinite(start).all() else None

    def _epsilon(self, given: float | None) -> float:
        epsilon = check.number("epsilon", _solving.plain(self.epsilon if given is None else given))
        if np.isnan(epsilon):
            raise ValueError("epsilon is nan; expected a number")
        return epsilon

    def _limits(self, given: int | None) -> tuple[int, int | None]:
        """The `max_iter` that the result reports, and the limit that applies, if any."""
        max_iter = self.max_iter if given is None else given
        cap = _solving.chosen_cap(max_iter)
        return int(min(_solving.plain(max_iter), check.UNLIMITED)), cap

    def _result(self, found: fastrl.Solution, **settings: Any) -> DPSolveResult:
        # Copy the rows now, because Q may change before `mc` is read.
        Q, states = self._shaped_arrays()[1], np.arange(self.num_states)
        rows = Q[self.a_indptr[:-1] + found.policy] if self._sa_pair else Q[states, found.policy]
        sigma, chain = self._labels(found.policy), PendingChain(rows, self.state_values)
        return DPSolveResult(
            v=found.v,
            sigma=sigma,
            num_iter=found.iterations,
            mc=chain,
            **self._meanings(),
            **settings,
        )


def backward_induction(
    ddp: DiscreteDP, T: int, v_term: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Solve a `DiscreteDP` over a finite number of periods.

    Parameters
    ----------
    ddp : DiscreteDP
        The model, of this module's class or of QuantEcon's. Its `beta` may be 1.
    T : int
        The number of periods with a decision.
    v_term : array_like, optional
        The (n,) values after the last decision. By default, zeros.

    Returns
    -------
    vs : ndarray
        The (T + 1, n) optimal values, by period.
    sigmas : ndarray
        The (T, n) optimal actions, by period.

    Examples
    --------
    >>> from fastrl.dropin.quantecon import DiscreteDP, backward_induction
    >>> ddp = DiscreteDP([[1, 0], [0, 2]], [np.eye(2)] * 2, 0.9)  # action a leads to state a
    >>> vs, sigmas = backward_induction(ddp, 2)
    >>> vs.round(3).tolist()
    [[1.9, 3.8], [1.0, 2.0], [0.0, 0.0]]
    """
    _solving.refuse_overrides(ddp, *_BACKUP)
    if not isinstance(ddp, DiscreteDP):  # It may be of QuantEcon's own class.
        if not hasattr(ddp, "a_indices"):
            raise TypeError(f"ddp is {brief(ddp)}; expected a DiscreteDP")
        ddp = DiscreteDP(ddp.R, ddp.Q, ddp.beta, ddp.s_indices, ddp.a_indices)
    final = ddp._broadcast("v_term", 0.0 if v_term is None else v_term)
    horizon = check.count("T", _solving.plain(T), most=check.MAX_PAIRS // ddp.num_states - 1)
    with suppress(ValueError, FloatingPointError):  # The plain loop takes what a model refuses.
        mdp = _forms.model(*ddp._arrays(), ddp.a_indptr if ddp._sa_pair else None)
        found = fastrl.backward_induction(mdp, horizon, gamma=ddp._beta(), v_final=final)
        return np.ascontiguousarray(found.v), ddp._labels(found.policy)
    vs = np.tile(final.astype(np.float64), (horizon + 1, 1))
    sigmas = np.empty((horizon, len(final)), int)
    for period in reversed(range(horizon)):
        ddp.bellman_operator(vs[period + 1], vs[period], sigmas[period])
    if not (finite := np.isfinite(vs[0])).all():
        _solving.warn(f"the values are not finite, as in state {finite.argmin()}")
    return vs, sigmas


def _written(values: Array, out: Array | None) -> Array:
    if out is None:
        return values
    with np.errstate(invalid="ignore"):
        out[:] = values
    return out
