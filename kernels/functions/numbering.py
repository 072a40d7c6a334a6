"""Number states and actions. A key is the integers of one, as a tuple or as an array."""

from typing import Any, NamedTuple

from ..compiler.intrinsics import multiply_high, select
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned

# In place of a state's number: one that has none yet, and the end of an episode.
UNKNOWN, END = unsigned(2**32 - 1), unsigned(2**32 - 2)
_MIX, _HALF = unsigned(0x9E3779B97F4A7C15), unsigned(32)
# Keys that differ only in these last bits lie side by side, since they are often sought together.
# A probe strides past such a run. The number of slots must not be a multiple of that prime.
_NEAR, STRIDE = unsigned(15), 17


class KeyTable(NamedTuple):
    """A hash table with open addressing, which numbers keys in the order of their arrival."""

    keys: Array  # (capacity, width) int64, by number
    slots: Array  # uint32: a key's number, or UNKNOWN. They outnumber the capacity.
    size: Array  # (1,) int64: how many keys there are


@inline
def slot_of(keys: Array, slots: Array, key: Any) -> int:
    """The slot that holds a key's number, or else the free one where it belongs."""
    mixed, size, last = ZERO, unsigned(len(slots)), unsigned(key[len(key) - 1])
    for i in range(len(key) - 1):
        mixed = (mixed + unsigned(key[i])) * _MIX
    mixed = (mixed + (last & ~_NEAR)) * _MIX
    slot = multiply_high((mixed ^ mixed >> _HALF) * _MIX, size - _NEAR) + (last & _NEAR)
    while slots[slot] != UNKNOWN:
        difference = 0
        for i in range(len(key)):
            difference |= keys[slots[slot], unsigned(i)] ^ key[i]
        if difference == 0:
            break
        slot += unsigned(STRIDE)
        slot = select(slot >= size, slot - size, slot)
    return slot


@inline
def _put(table: KeyTable, slot: int, key: Any) -> None:
    new = unsigned(table.size[0])
    for i in range(len(key)):
        table.keys[new, unsigned(i)] = key[i]
    table.slots[slot], table.size[0] = new, new + ONE


@inline
def add_key(table: KeyTable, key: Any) -> None:
    """Add a new key to a table that has room for it."""
    _put(table, slot_of(table.keys, table.slots, key), key)


@inline
def add_keys(table: KeyTable, keys: Array, places: Array, numbers: Array, count: int) -> int:
    """Set numbers[places[k]] to the number of keys[k], for the first `count` keys.

    Return how many were done before the table was full.
    """
    for k in range(ZERO, unsigned(count)):
        slot = slot_of(table.keys, table.slots, keys[k])
        if table.slots[slot] == UNKNOWN:
            if table.size[0] == len(table.keys):
                return k
            _put(table, slot, keys[k])
        numbers[places[k]] = table.slots[slot]
    return unsigned(count)


@kernel
def number_keys(table: KeyTable, keys: Array, places: Array, numbers: Array) -> int:
    return add_keys(table, keys, places, numbers, len(keys))


@kernel
def find_key(table: KeyTable, key: Array) -> int:
    """A key's number, or UNKNOWN."""
    return table.slots[slot_of(table.keys, table.slots, key)]


@kernel
def drop_keys(table: KeyTable, size: int) -> None:
    """Keep the first `size` keys. No probe for those passes the slot of a later one."""
    while table.size[0] > size:
        table.size[0] -= 1
        table.slots[slot_of(table.keys, table.slots, table.keys[table.size[0]])] = UNKNOWN


@inline
def position_in(shape: Any, key: Any) -> int:
    """A key's position in row-major order. It means nothing unless `is_inside`."""
    position = ZERO
    for i in range(len(shape)):
        position = position * unsigned(shape[i]) + unsigned(key[i])
    return position


@inline
def is_inside(shape: Any, key: Any) -> bool:
    inside = True
    for i in range(len(shape)):
        inside &= unsigned(key[i]) < unsigned(shape[i])
    return inside


@inline
def key_at(shape: Any, position: int, key: Array) -> None:
    """The inverse of `position_in`."""
    rest = unsigned(position)
    for i in range(len(shape) - 1, 0, -1):
        rest, key[i] = rest // unsigned(shape[i]), rest % unsigned(shape[i])
    key[0] = rest


@inline
def advance_key(shape: Array, key: Array) -> None:
    """Make `key` the next one in row-major order."""
    for i in range(len(shape) - 1, -1, -1):
        key[unsigned(i)] += 1
        if key[unsigned(i)] < shape[unsigned(i)]:
            return
        key[unsigned(i)] = 0
