"""Least-squares policy iteration."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._features.base import Features
from ..._io.features import features_in
from ..._io.fields import Fields
from ..._io.writing import Savable
from ..._planning.solution import ConvergenceWarning
from ..._utils import checks as check
from ..._utils.sparse import is_sparse
from ...kernels.compiler.jit import Array
from .prediction import checked_basis, checked_ridge, norm
from .samples import Chunk, FeatureRows, Transitions, part
from .solving import solve
from .sums import sums_for

_TIE = 1e-7  # a gain that rounding explains, relative to the greatest value
_MOST_FALLS = 3
_WANDERS = "its policies wander"


@dataclass(frozen=True, eq=False)
class LSPIResult(Savable):
    """What `lspi` found: `weights`, (n_features, A), with the `ridge` that it used.

    `converged` means that the weights are those of a policy that is greedy in them.
    """

    weights: Array = field(repr=False)
    iterations: int
    converged: bool
    ridge: float
    basis: Features | None = None

    def values(self, features: Any) -> Array:
        """Action values (n, A) for rows as `lspi` took them, or (A,) for one."""
        features = features if is_sparse(features) else check.numeric("features", features)
        if self.basis is not None:
            features, single = self.basis.rows("features", features)
        elif single := features.ndim == 1:
            features = features.reshape(1, -1)
        rows = FeatureRows("features", features, self.basis)
        if rows.n_features != len(self.weights):
            raise ValueError(
                f"features has {rows.n_features} columns; expected {len(self.weights)}"
            )
        values = np.empty((len(rows), self.weights.shape[1]))
        for stretch in rows.stretches():
            with np.errstate(all="ignore"):
                values[stretch] = rows.read(stretch) @ self.weights
            if not np.isfinite(values[stretch]).all():
                rows.require_finite(stretch)
        return values[0] if single else values

    def greedy_actions(self, features: Any, *, valid: ArrayLike | None = None) -> Any:
        """The first best action of each row, among those that `valid`, (n, A) or (A,), allows."""
        values = self.values(features)
        if valid is not None:
            mask = check.shaped(
                "valid", check.flags("valid", valid), values.shape, values.shape[-1:]
            )
            some = np.asarray(mask.any(axis=-1))
            check.require("any of valid", some, some, "an action to choose")
            values = np.where(mask, values, -np.inf)
        return values.argmax(axis=-1)

    def _to_fields(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        basis = features_in(fields, "basis")
        weights = fields.array("weights", np.float64, (basis.n_features if basis else None, None))
        check.table_size(*weights.shape)
        return cls(
            check.read_only(check.finite("weights", weights)),
            check.count("iterations", fields["iterations"]),
            check.switch("converged", fields["converged"]),
            checked_ridge(fields["ridge"]),
            basis,
        )


def lspi(
    features: Any,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_features: Any,
    terminated: ArrayLike,
    *,
    gamma: float | ArrayLike,
    n_actions: int | None = None,
    next_valid: ArrayLike | None = None,
    ridge: float | None = None,
    basis: Any = None,
    max_iterations: int = 50,
) -> LSPIResult:
    """Policy iteration on a fixed set of transitions, in any order (Lagoudakis and Parr, 2003).

    Each action has its own weights for the state's features, which are as for `lstd`. A round
    evaluates the greedy policy by LSTD. It stops when no sample's next action would change, and
    warns if the policies cycle or `max_iterations` comes first. `next_valid` is (n, A).
    `n_actions` defaults to its width, or else to the greatest action plus 1.

    By default there is no `ridge`. But if the policies get worse rather than settle, it starts
    again with a ridge that weighs like one sample, and if that fails, once more without.
    """
    ridge, basis = None if ridge is None else checked_ridge(ridge), checked_basis(basis)
    max_iterations = check.count("max_iterations", max_iterations, least=1)
    now, following = (
        FeatureRows("features", features, basis),
        FeatureRows("next_features", next_features, basis),
    )
    transitions = Transitions(now, rewards, following, terminated, None, gamma)
    log = _Log(transitions, check.column("actions", actions), n_actions, next_valid)

    with np.errstate(all="ignore"):
        weights, iterations, fault = _iterate(log, ridge or 0.0, max_iterations, ridge is None)
        if fault == _WANDERS:
            ridge = log.one_sample()
            weights, iterations, fault = _iterate(log, ridge, max_iterations, False)
            if fault and not (exact := _iterate(log, 0.0, max_iterations, False))[2]:
                ridge, (weights, iterations, fault) = 0.0, exact
    if fault:
        message = f"lspi stopped after {iterations} iterations: {fault}. A ridge above"
        warnings.warn(f"{message} {ridge or 0:.3g} may help", ConvergenceWarning, stacklevel=2)
    return LSPIResult(check.read_only(weights), iterations, not fault, ridge or 0.0, basis)


def _iterate(log: "_Log", ridge: float, most: int, on_trial: bool) -> tuple[Array, int, str]:
    """The weights, the iterations, and why it stopped if it did not converge.

    Exact policy iteration never lowers a value. A run `on_trial` ends once that has happened
    several times, which so spares every problem that the features can represent.
    """
    # Brent's search for a cycle keeps one earlier policy, at powers of two.
    weights = landmark = np.zeros(log.shape)
    level, falls = -np.inf, 0
    for iteration in range(1, most + 1):
        previous, weights = weights, log.evaluate_greedy(weights, ridge)
        before, (converged, level) = level, log.review(previous, weights)
        falls += level < before - _TIE * abs(before)
        cycles = np.array_equal(weights, landmark)
        if converged:
            return weights, iteration, ""
        if on_trial and (cycles or falls == _MOST_FALLS):
            return weights, iteration, _WANDERS
        if cycles:
            return weights, iteration, "its policies cycle"
        landmark = landmark if iteration & (iteration - 1) else weights
    return weights, most, "it reached max_iterations"


class _Log:
    def __init__(
        self, transitions: Transitions, actions: Array, n_actions: Any, valid: Any
    ) -> None:
        self._transitions, self._actions = transitions, actions
        self._valid = None if valid is None else check.numeric("next_valid", valid)
        columns: dict[str, Any] = {"features": transitions.now, "actions": actions}
        check.same_length(**columns)
        if not len(actions):
            raise ValueError("there are no samples; expected at least one")
        if n_actions is not None:
            self.n_actions = check.count("n_actions", n_actions, 1, check.MAX_PAIRS)
        elif self._valid is not None and self._valid.ndim == 2:
            self.n_actions = self._valid.shape[1]
        else:  # a bad action is named when its chunk is read
            self.n_actions = (
                int(np.clip(np.nan_to_num(float(np.fmax.reduce(actions))), 0, 2**31)) + 1
            )
        self.shape = transitions.now.n_features, self.n_actions
        if transitions.now.n_features * self.n_actions > check.MAX_PAIRS:
            raise ValueError(
                f"{transitions.now.n_features:,} features and {self.n_actions:,} actions need "
                f"too many weights; expected at most {check.MAX_PAIRS:,}"
            )
        if self._valid is not None:
            check.shaped("next_valid", self._valid, (len(actions), self.n_actions))

    def evaluate_greedy(self, weights: Array, ridge: float) -> Array:
        sums, norms = sums_for(self._transitions.now, self.n_actions), []
        in_range = partial(check.indices, size=self.n_actions)
        for chunk in self._transitions:
            actions = part(in_range, "actions", self._actions, chunk.rows)
            next_actions = self._next_values(chunk, weights).argmax(axis=1)
            sums.add_by_action(chunk, actions, next_actions)
            norms.append(norm(chunk.rewards))
        self._transitions.require_finite(system := sums.system())
        # The least norm would credit an untried action with rewards that others earned.
        found = solve(system, ridge, norm(np.array(norms)), only_seen=True)
        return np.ascontiguousarray(found.reshape(self.n_actions, -1).T)

    def review(self, old: Array, new: Array) -> tuple[bool, float]:
        """Whether the old weights choose best actions of the new, and the sum of the new values."""
        stays, level = True, 0.0
        for chunk in self._transitions:
            values = self._next_values(chunk, new)
            best = values.max(axis=1)
            level += best.sum()
            if stays:
                chosen = values[
                    np.arange(len(values)), self._next_values(chunk, old).argmax(axis=1)
                ]
                stays = not (best - chosen > _TIE * abs(best).max()).any()
        return stays, level

    def one_sample(self) -> float:
        """The mean square of the features that are not 0, which for tiles is 1."""
        squares, count = 0.0, 0
        for chunk in self._transitions:
            entries = chunk.now.data if is_sparse(chunk.now) else chunk.now
            squares, count = (
                squares + np.square(entries).sum(),
                count + int(np.count_nonzero(entries)),
            )
        return float(squares / count)

    def _next_values(self, chunk: Chunk, weights: Array) -> Array:
        values, ignored = chunk.following @ weights, chunk.discounts == 0
        if self._valid is not None:
            valid = part(check.flags, "next_valid", self._valid, chunk.rows)
            for row in np.flatnonzero(~(valid.any(axis=1) | ignored)) + chunk.rows.start:
                raise ValueError(f"next_valid[{row}] allows no action, but is not terminal")
            values[~valid] = -np.inf
        values[ignored] = 0
        return values
