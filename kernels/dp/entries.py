"""Triangular matrices as flat lists of entries, in the order in which a solve applies them."""

from typing import NamedTuple

from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned


class Entries(NamedTuple):
    """Each entry stands for the update x[row] += weight·x[column].

    Unlike CSR, a flat list has no row ends for the processor to mispredict.
    """

    row: Array
    column: Array
    weight: Array


@inline
def add_times(entries: Entries, sign: float, x: Array, y: Array) -> None:
    """y ← y + sign·T·x."""
    for k in range(ZERO, unsigned(len(entries.weight))):
        y[entries.row[k]] += sign * entries.weight[k] * x[entries.column[k]]


@kernel
def substitute(entries: Entries, x: Array) -> None:
    """x ← (I − T)⁻¹·x."""
    add_times(entries, 1.0, x, x)


@inline
def add_times_transposed(entries: Entries, x: Array, y: Array) -> None:
    """y ← y + Tᵀ·x."""
    last = unsigned(len(entries.weight)) - ONE
    for step in range(ZERO, unsigned(len(entries.weight))):
        k = last - step
        y[entries.column[k]] += entries.weight[k] * x[entries.row[k]]


@kernel
def substitute_transposed(entries: Entries, x: Array) -> None:
    """x ← (I − Tᵀ)⁻¹·x."""
    add_times_transposed(entries, x, x)
