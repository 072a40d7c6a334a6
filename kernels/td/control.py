"""The scalars of a learner: its settings, its counts and its generator."""

import numpy as np

from ..numerics.rng import RNG
from ..numerics.schedules import SCHEDULE

# What a target bootstraps from: the next state's own value, the value of the action taken there,
# that of a fresh draw from the policy, the mean of its values under a policy, or their maximum.
STATE, SAMPLED, RESAMPLED, EXPECTED, GREEDY = range(5)

# How a return of several steps allows for actions that the target policy might not have taken.
UNCORRECTED, CONTROL_VARIATE, TREE_BACKUP, WATKINS = range(4)

NO_STATE = 2**64 - 1
NEVER = 2**32  # No episode holds this many steps.

# For `credit/n_step.py`. The new block has `count` steps, whose return is base + factor·bootstrap.
# If it `follows_full`, the rest of the window holds the last steps of the block before it.
BLOCK = np.dtype(
    [("count", "u8"), ("base", "f8"), ("factor", "f8"), ("bootstrap", "f8"), ("follows_full", "?")],
    align=True,
)

# For `credit/traces.py`.
TRACE_SUMS = np.dtype(
    [
        ("count", "u8"),  # of the entries that have a trace
        ("decay", "f8"),  # the product of all decays since the last fold
        ("error_sum", "f8"),  # the TD errors since then, each times the `decay` of its time
        ("old_value", "f8"),  # the last step's bootstrap, or NaN at the start of an episode
    ],
    align=True,
)

CONTROL = np.dtype(
    [
        ("steps", "i8"),
        ("gamma", "f8"),
        ("alpha", SCHEDULE),
        ("epsilon", SCHEDULE),
        ("rng", RNG),
        ("changed_at", "i8"),  # the value of `steps` when a state's best actions last changed
        ("cached_state", "u8"),  # with traces or features, the state whose maximum is up to date
        ("flushes", "u8"),  # counts the ends of episodes, which change values without a step
        ("env_index", "u8"),  # the env whose episode is being learnt from
        # The scalars of that env's credit. A loop keeps the control in registers, and to read them
        # from the credit's own array instead measured 5% to 15% slower.
        ("block", BLOCK),
        ("traces", TRACE_SUMS),
        # For `credit/monte_carlo.py`, in steps of an episode. Either may be NEVER.
        ("horizon", "u8"),  # after these, the discount is below rounding
        ("patience", "u8"),  # after these, an episode that loops is learnt from as if truncated
        ("inverse_chance", "f8"),  # during a call, that of the env's LAST_STEP, or else 0
        ("mask_bits", "u8"),  # the first 64 flags of the call's mask
        ("mask_restricts", "?"),  # it masks an action that the learner's own table allows
        ("masked", "?"),  # some action is invalid, or was in an earlier call
        ("met_masks", "?"),  # an earlier call has barred an action that its own table allows
        ("omitted_masks", "?"),  # it has drawn an action or learnt in a state without a mask
        ("diverged", "?"),  # an update was dropped because it overflowed
        ("bad_features", "?"),  # it was dropped because a state's features could not be computed
        # These are fixed by the method and its policies.
        ("target", "i1"),
        ("correction", "i1"),
        ("off_policy", "?"),
        ("importance_sampling", "?"),
        ("needs_next_action", "?"),  # an update needs the action that follows its transition
        ("sequential", "?"),  # each transition must begin where the one before it ended
        ("uniform_policy", "?"),  # it acts uniformly over whichever actions a call allows
        ("refuses_masks", "?"),  # its importance ratios would be wrong under a call's mask
        ("caches_greedy", "?"),  # updates keep the table's `top_two` and `greedy_action` current
        ("exploring_starts", "?"),
        ("continuing", "?"),  # its values are differential, so no episode may terminate
    ],
    align=True,
)
