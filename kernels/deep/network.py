"""The built-in MLP as a store of values: how it lies in memory, and how kernels call it.

Its weights are one flat float32 array, whose padding is 0 and gets a gradient of 0. A pass works on
*units*: a 2-D array with a row for each sample, which holds the sample's inputs, every layer's
outputs, and the loss's gradient by those. The passes are compiled once, and called by address.
"""

import numpy as np

from ..compiler import types
from ..compiler.floats import LANES, load, read, store, write
from ..compiler.jit import Array, inline, kernel
from ..compiler.pointers import caller
from .scaling import COUNT, FARTHEST

ALIGNMENT = 16  # A cache line holds this many floats.
ABSENT = -1

# A layer's matrix has a row of `width` floats for each input. Only a head that follows a hidden
# layer, and so is likely to be narrow, has a row for each output instead.
LAYER = np.dtype(
    [
        *((name, "i8") for name in ["n_inputs", "n_outputs", "width"]),  # the outputs, padded
        # Offsets among the weights. `gain` and `shift` are LayerNorm's, or else ABSENT.
        *((name, "i8") for name in ["matrix", "bias", "gain", "shift"]),
        # Offsets in a row of units. Only LayerNorm has normalised sums, and then 1 / their spread.
        *((name, "i8") for name in ["output_at", "grad_at", "normalized_at"]),
    ]
)

NETWORK = np.dtype(
    [
        # Addresses. `errors` is the list that `compile_callback` expects first.
        *((name, "u8") for name in ["errors", "forward", "backward", "descend", "layers"]),
        *((name, "i8") for name in ["weights", "gradient"]),  # their places, as in `floats.py`
        *((name, "i8") for name in ["size", "n_layers", "n_inputs", "n_outputs"]),
        *((name, "i8") for name in ["row_size", "output_at", "grad_at"]),  # in a row of units
        # The places of the statistics of `scaling.py`, or 0. Standardised inputs lie at `input_at`.
        *((name, "i8") for name in ["inputs", "totals", "input_at"]),
        ("n_weights", "i8"),  # `size` without the padding
        ("row_work", "i8"),  # the weights that a pass uses for each row
        ("work", "i8"),  # a count of those, by which a loop knows when to give Python its turn
        ("looks_up", "?"),  # its one input is a state's number, which stands for a one-hot vector
        ("dueling", "?"),
    ],
    align=True,
)

PASS = types.voidptr, types.voidptr, types.int64
_call = caller(types.int32(*PASS))


@inline
def forward(network: Array, units: Array, n: int) -> None:
    """Compute the outputs of the first n rows of units from their inputs."""
    _call(network[0].forward, (network, units, n))


@inline
def backward(network: Array, units: Array, n: int) -> None:
    """After `forward`, set the network's gradient from that by the first n rows' `outputs`."""
    _call(network[0].backward, (network, units, n))


@inline
def set_inputs(units: Array, row: int, state: Array) -> None:
    for k in range(len(state)):
        units[row, k] = state[k]


@inline
def outputs(network: Array, units: Array) -> tuple[Array, Array]:
    """Views of the values, and of the loss's gradient by them."""
    values, grads, n = network[0].output_at, network[0].grad_at, network[0].n_outputs
    return units[:, values : values + n], units[:, grads : grads + n]


@inline
def copy_scales(network: Array, other: Array) -> None:
    """Take the scales of a network of the same shape, if the two have any."""
    mine, theirs = network[0], other[0]
    for k in range((FARTHEST + 1) * mine.n_inputs if mine.inputs else 0):
        write(mine.inputs + k, read(theirs.inputs + k))
    for k in range(COUNT + 1 if mine.totals else 0):
        write(mine.totals + k, read(theirs.totals + k))


@inline
def follow(network: Array, other: Array, tau: float) -> None:
    """Move this share of the way to the weights of a network of the same shape."""
    mine, theirs = network[0].weights, other[0].weights
    for k in range(0, network[0].size, LANES):
        old, new = load(mine + k), load(theirs + k)
        store(mine + k, new if tau == 1 else old + (new - old) * tau)
    copy_scales(network, other)
    other[0].work += ALIGNMENT * network[0].size


follow_kernel = kernel(follow)
