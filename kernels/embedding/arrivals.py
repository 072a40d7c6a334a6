"""Compare each call with its env's last transition, to find a lost mask or an overwritten state.

`_core/mask_watch.py` and `_core/reuse_watch.py` make the same checks of what does not come here.
"""

import numpy as np

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ZERO, Record, by_class, inline, unsigned
from ..td.values.linear import LinearValues

# What a transition said of the actions in its next state: nothing that a later call could
# contradict; nothing, since it had no mask; that some are invalid; or nothing, after which a greedy
# action was chosen there under a mask.
SETTLED, UNMASKED, RESTRICTED, SUSPECT = range(4)

ARRIVAL = np.dtype(
    [
        ("state", "u8"),  # the next state, by the store's number
        ("address", "u8"),  # where the caller held a vector that was both states, or else 0
        ("action", "u4"),  # the greedy action of SUSPECT
        ("mask", "u1"),
    ],
    align=True,
)


@inline
def expects_masks(control: Record) -> bool:
    """Whether a greedy call without a mask has lost it.

    A loop may give masks only in the states that need one. Then no mask means that all is allowed.
    """
    return control.met_masks and not control.omitted_masks


@inline
def _shared_address(store: LinearValues, index: int, next_index: int) -> int:
    return unsigned(index) if index == next_index and not store.finite else ZERO


def _is_overwritten(
    store: LinearValues, arrival: Record, state: int, index: int, next_index: int
) -> bool:
    address = _shared_address(store, index, next_index)
    return unlikely(address != ZERO) and address == arrival.address and state != arrival.state


def _note_address(store: LinearValues, arrival: Record, index: int, next_index: int) -> None:
    arrival.address = _shared_address(store, index, next_index)


# A vector's index is its address, or 0. One vector may be both states of a step that stays in
# place, but then it is unchanged at the next call.
# (store, arrival, state, index, next_index) -> bool
is_overwritten = by_class({LinearValues: _is_overwritten, object: lambda store, *rest: False})
# (store, arrival, index, next_index)
note_address = by_class({LinearValues: _note_address, object: lambda store, *rest: None})
