"""How much of an action's estimated lead over the logged policy to believe.

The best of many noisy estimates is too high, most of all among rare actions. So each is shrunk
towards a prior, which is learnt from the whole log: where the logged policy is good, the actions
that it seldom takes are poor. All is in units of the state's standard deviation of r + γ·v[s′].
"""

import numpy as np

from ...kernels.compiler.jit import Array
from .empirical import Frequencies, ratio

_FEWEST = 3  # rows of a pair, below which it is never chosen
_PRIOR_SPREAD = 0.3  # of an action's true advantage
_PRIOR_ROWS = 4  # A pair's variance is shrunk towards its state's, with the weight of these rows.
# An action must lead by so many posterior deviations: few if it was shrunk, and more if it was not.
_CAUTION = 0.4, 1.0


def penalties(model: Frequencies, v: Array, fill: Array) -> Array:
    """What to subtract from each action value. It is infinite where one may not be chosen."""
    log, counts, logged = model.log, model.log.counts, model.logged
    rows = counts.sum(axis=1, keepdims=True)
    q = model.action_values(v, fill)
    advantage = q - (logged * q).sum(axis=1, keepdims=True)
    squares = log.by_pair((model.targets(v, fill) - q.take(log.pair)) ** 2)
    of_state = model.state_variance(q, squares)
    unit = np.sqrt(of_state)
    # Rows that missed a rare, bad outcome have a high mean and a low variance, hence the floor.
    variance = (ratio(squares, of_state) + _PRIOR_ROWS) / (counts - 1 + _PRIOR_ROWS)
    noise = ratio(variance.clip(1), counts) * (1 - logged)
    lead = ratio(advantage, unit)
    prior = _prior(lead, logged, counts * (unit > 0))
    spread = (_PRIOR_SPREAD * (1 - logged)) ** 2
    trust = ratio(spread, spread + noise)
    caution = _CAUTION[0] + (_CAUTION[1] - _CAUTION[0]) * trust**4
    believed = prior + trust * (lead - prior) - caution * np.sqrt(trust * noise)
    may_choose = (counts >= _FEWEST) & (counts < rows) & (model.unknown == 0)
    # A negative penalty would pay the policy to go round in a loop.
    return np.where(may_choose, (advantage - unit * believed).clip(0), np.inf)


def _prior(lead: Array, logged: Array, weight: Array) -> Array:
    """The regression of all leads on how much more often than usual each action is taken."""
    favour = logged - (logged**2).sum(axis=1, keepdims=True)
    slope = (weight * favour * lead).sum() / ((weight * favour**2).sum() + 1)
    return max(slope, 0.0) * favour
