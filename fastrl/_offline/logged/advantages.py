"""How much of an action's estimated lead over the logged policy to believe.

The best of many noisy estimates is too high, most of all among rare actions. So each is shrunk
towards a prior, which is learnt from the whole log: where the logged policy is good, the actions
that it seldom takes are poor, and where leads vary only as by chance, they count for little.
All is in units of the state's standard deviation of r + γ·v[s′].
"""

import numpy as np

from ...kernels.compiler.jit import Array
from .empirical import Frequencies, ratio

_FEWEST = 3  # rows of a pair, below which it is never chosen
_WIDEST_PRIOR = 0.3  # standard deviation of an action's true advantage
_DOUBT = 3  # standard errors, which are added to the estimate of that variance
_PRIOR_ROWS = 4  # A pair's variance is shrunk towards its state's, with the weight of these rows.
# An action must lead by so many posterior deviations: few if it was shrunk, and more if it was not.
_CAUTION = 0.4, 1.0
_RARITY = 5  # A lead is clear if it beats the luckiest of so many times as many pairs.


def penalties(model: Frequencies, v: Array, fill: Array) -> Array:
    """What to subtract from each action value. It is infinite where one may not be chosen."""
    log, counts, logged = model.log, model.log.counts, model.logged
    rows = counts.sum(axis=1, keepdims=True)
    q = model.action_values(v, fill)
    advantage = q - (logged * q).sum(axis=1, keepdims=True)
    squares = log.by_pair(errors := (model.targets(v, fill) - q.take(log.pair)) ** 2)
    of_state = model.state_variance(q, squares)
    unit = np.sqrt(of_state)
    # Rows that missed a rare, bad outcome have a high mean and a low variance, hence the floor.
    variance = (ratio(squares, of_state) + _PRIOR_ROWS) / (counts - 1 + _PRIOR_ROWS)
    noise = ratio(variance.clip(1), counts) * (1 - logged)
    lead = ratio(advantage, unit)
    prior = _prior(lead, logged, weight := counts * (unit > 0))
    freedom = int(np.count_nonzero(weight) - np.count_nonzero(weight.any(axis=1)))
    errors *= (1 / of_state.clip(1e-200)).take(log.rows.state)
    kurtosis = ratio(log.by_pair(errors**2).sum(axis=1, keepdims=True), rows)
    spread = _spread(lead - prior, 1 - logged, weight, freedom, kurtosis)
    trust = ratio(spread, spread + noise)
    caution = _CAUTION[0] + (_CAUTION[1] - _CAUTION[0]) * trust**4
    believed = prior + trust * (lead - prior) - caution * np.sqrt(trust * noise)
    # One clear lead among many ties hardly raises the spread, but no luck explains it.
    luck = np.sqrt(2 * np.log(_RARITY * max(freedom, 1)) * noise)
    believed = np.maximum(believed, lead - luck)
    may_choose = (counts >= _FEWEST) & (counts < rows) & (model.unknown == 0)
    # A negative penalty would pay the policy to go round in a loop.
    return np.where(may_choose, (advantage - unit * believed).clip(0), np.inf)


def _prior(lead: Array, logged: Array, weight: Array) -> Array:
    """The regression of all leads on how much more often than usual each action is taken."""
    favour = logged - (logged**2).sum(axis=1, keepdims=True)
    slope = (weight * favour * lead).sum() / ((weight * favour**2).sum() + 1)
    return max(slope, 0.0) * favour


def _spread(residual: Array, scale: Array, weight: Array, freedom: int, kurtosis: Array) -> Array:
    """The variance of true leads about the prior: the part that chance leaves unexplained.

    This is the method of moments. It takes the upper confidence limit, so that a small log, which
    cannot tell, keeps the widest prior. Rare outcomes, and so a high kurtosis, widen that limit.
    """
    error = np.sqrt(2 * freedom + ((kurtosis - 3).clip(0) * ratio(scale**2, weight)).sum())
    excess = (weight * residual**2).sum() - freedom + _DOUBT * error
    return ratio(excess, (weight * scale**2).sum()).clip(0, _WIDEST_PRIOR**2) * scale**2
