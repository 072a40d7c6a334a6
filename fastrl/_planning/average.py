"""The average reward criterion. The best average reward per step is called the gain."""

import numpy as np

from .._mdp.backups import Backups
from .._mdp.dynamics import Dynamics, select_rows
from ..kernels.compiler.jit import Array
from . import discounted, graph
from .iteration import ROUNDING, Answer, Budget, Iteration, Sweep
from .methods import AdaptiveMethod

_DAMPING, _SLOW = 0.25, 0.9
_PLAIN_SWEEPS, _MAX_HORIZON = 1024, 1e15


def solve(
    dynamics: Backups, tol: float, start: Array | None, budget: Budget
) -> tuple[Answer, float]:
    """Relative value iteration. Return the bias as an `Answer`, and the gain.

    The gain lies between the least and the greatest change of any sweep, which gives the bound.

    A periodic chain never converges under plain sweeps. So once a sweep shrinks the span by less
    than the factor `_SLOW`, each update keeps the share `_DAMPING` of the old values. After
    `_PLAIN_SWEEPS`, each update is an `_extrapolation`, whose horizon grows while progress is slow.
    """
    run, previous, damped = Iteration(dynamics, 1.0, start), np.inf, False
    horizon = float(_PLAIN_SWEEPS)
    if not dynamics.terminates:
        run.values[:-1] -= run.values[0]
    while True:
        sweep = run.sweep()
        bound = sweep.half_span + sweep.rounding + dynamics.reward_error
        budget.spend(bound)
        reason, extrapolate = budget.reason, budget.used >= _PLAIN_SWEEPS
        if extrapolate and sweep.half_span > previous / 4:
            horizon *= 8
        if sweep.half_span <= sweep.rounding or horizon > _MAX_HORIZON:
            reason = ROUNDING
        elif extrapolate or (budget.used >= 64 and budget.used.bit_count() == 1):
            reason = reason or _unequal_gains(run, sweep)
        if bound <= tol or reason:
            answer = Answer(run.values, run.values, run.policy, bound, reason)
            return answer, (sweep.low + sweep.high) / 2
        damped, previous = damped or sweep.half_span > _SLOW * previous, sweep.half_span
        if extrapolate:
            run.improved[:] = run.values + _extrapolation(run, sweep, horizon)
        elif damped:
            run.improved += _DAMPING * (run.values - run.improved)
        if not dynamics.terminates:
            run.improved[:-1] -= run.improved[0]
        run.advance()


def _extrapolation(run: Iteration, sweep: Sweep, horizon: float) -> Array:
    """Estimate what `horizon` more sweeps would add to the values of a slowly mixing model.

    Up to a constant, that is the optimal value of the advantages at γ = 1 − 1 / horizon.
    """
    rewards = run.dynamics.advantages(run.values, 1.0)[0]
    if not run.dynamics.terminates:
        rewards -= (sweep.low + sweep.high) / 2
    rest, tol = run.dynamics.with_rewards(rewards), sweep.half_span * horizon / 100
    return discounted.solve(rest, 1 - 1 / horizon, tol, None, AdaptiveMethod, Budget()).values


def _unequal_gains(run: Iteration, sweep: Sweep) -> str:
    """A reason that names two states whose gains provably differ, or "" if none are found.

    In a class that the policy never leaves, the gain is at least the least change of the last
    sweep. In a class that no action leaves, it is at most the greatest. Termination counts as such
    a class, with a gain of 0.
    """
    closed = graph.closed_classes(run.dynamics.skeleton())
    change = np.full(len(closed), -np.inf)  # Only the model's own states count.
    change[: run.dynamics.n_states] = (run.improved - run.values)[:-1]

    def with_termination(gain: float, state: int) -> tuple[float, str]:
        ends = run.dynamics.terminates and gain <= 0
        return (0.0, "termination") if ends else (gain, f"state {state}")

    least, high_at = with_termination(*_best_recurrent_class(run))
    negated, low_at = with_termination(*_best_class(closed, -change))
    if least + negated <= 2 * (sweep.rounding + run.dynamics.reward_error):
        return ""
    high, low = f"{least:.6g} or more at {high_at}", f"{0 - negated:.6g} or less at {low_at}"
    return f"the gain is {high} and {low}, so no single gain fits; use solve with gamma near 1"


def find_positive_cycle(dynamics: Dynamics) -> int | None:
    """A state in an end component with provably positive gain, if `_PLAIN_SWEEPS` find one."""
    rows = graph.end_components(dynamics.model, np.arange(len(dynamics.model.reward)))[0]
    if not (dynamics.model.reward[rows] > 0).any():
        return None
    run = Iteration(dynamics.with_rows(rows), 1.0)
    for count in range(1, _PLAIN_SWEEPS + 1):
        sweep = run.sweep()
        if count.bit_count() == 1:
            least, state = _best_recurrent_class(run)
            if least > 2 * (sweep.rounding + dynamics.reward_error):
                return state
        run.values += (1 - _DAMPING) * (run.improved - run.values)
    return None


def _best_recurrent_class(run: Iteration) -> tuple[float, int]:
    """`_best_class` of the last sweep's changes, among the policy's recurrent classes."""
    chain = select_rows(run.dynamics.stored().model, run.policy[run.dynamics.live])
    return _best_class(graph.closed_classes(chain), (run.improved - run.values)[:-1])


def _best_class(classes: Array, values: Array) -> tuple[float, int]:
    """Find the class whose least value is greatest. The label −1 means no class.

    Return that value, or −inf if there is no class, and a state of the class.
    """
    least = np.full(len(classes) + 1, np.inf)
    np.minimum.at(least, classes[classes >= 0], values[classes >= 0])
    by_state = np.where(classes >= 0, least[classes], -np.inf)
    return by_state.max(), int(by_state.argmax())
