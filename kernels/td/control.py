"""The scalars of a learner: its settings, and where its episode stands."""

import numpy as np

from ..numerics.rng import RNG
from ..numerics.schedules import SCHEDULE

# What a target takes for the value of the next state: its one value; that of the action taken
# next; that of a fresh draw; their mean under a policy; or their maximum.
STATE, SAMPLED, RESAMPLED, EXPECTED, GREEDY = range(5)

NO_STATE = 2**64 - 1

CONTROL = np.dtype(
    [
        ("steps", "i8"),
        ("gamma", "f8"),
        ("alpha", SCHEDULE),
        ("epsilon", SCHEDULE),
        ("rng", RNG),
        ("masked", "?"),  # whether any action is not valid, or has been in a call
        ("diverged", "?"),  # an update was dropped because it overflowed
        ("bad_features", "?"),  # with `diverged`: rather, a state's features could not be had
        # The method
        ("target", "i1"),
        ("needs_next_action", "?"),  # an update needs the action that follows its transition
        ("sequential", "?"),  # each transition must begin where the one before it ended
        ("uniform_policy", "?"),  # the policy is uniform over whichever actions a call allows
        ("refuses_masks", "?"),  # its importance ratios would take no notice of a call's mask
        ("off_policy", "?"),
        ("importance_sampling", "?"),  # by importance ratios
        ("control_variate", "?"),  # later steps correct this one's target rather than replace it
        ("caches_greedy", "?"),  # the table's leaders are needed, and kept up to date
        ("exploring_starts", "?"),
        ("first_visit", "?"),
        ("weighted", "?"),  # ratios weigh the returns rather than scale them
        ("dutch", "?"),
        ("replacing", "?"),
        ("lam", "f8"),
        # The episode
        ("env_index", "u8"),  # whose it is
        ("filled", "?"),  # the window has n steps
        ("count", "u8"),  # the steps or traces that the credit holds
        ("cached_state", "u8"),  # with traces or features, the one state whose leader is up to date
        ("total", "f8"),  # these three belong to a window or to traces, which explain them
        ("scale", "f8"),
        ("held", "f8"),
    ],
    align=True,
)
