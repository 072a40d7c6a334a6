"""The MLP's forward and backward passes, over any number of rows of units."""

import functools
import math
from typing import Any

import numpy as np

from ..compiler.callbacks import OK, Callback, compile_callback
from ..compiler.floats import (
    LANES,
    between,
    load,
    place_of,
    read,
    store,
    total,
    where_positive,
    write,
    zeros,
)
from ..compiler.jit import Record, inline, outline, signed
from ..compiler.pointers import array_at
from ..compiler.products import GROUP, multiply, multiply_transposed
from .network import ABSENT, LAYER, NETWORK, PASS
from .scaling import CONTRAST, MEAN, SPREAD, UNIT

_NORM_EPSILON = 1e-5  # that of torch.nn.LayerNorm
_NO_FLOOR = -math.inf


@outline
def _multiply(out: Any, left: Any, right: Any, sizes: Any, bias: int, floor: float) -> None:
    multiply(out, left, right, sizes, bias, floor)


@inline
def _look_up(layer: Record, weights: int, row: int, rectifies: bool) -> None:
    """A one-hot vector picks one row of the matrix, however many there are."""
    picked = weights + layer.matrix + signed(read(row)) * layer.width
    for j in range(0, layer.width, LANES):
        sums = load(picked + j) + load(weights + layer.bias + j)
        store(row + layer.output_at + j, where_positive(sums, sums) if rectifies else sums)


@inline
def _normalize(layer: Record, weights: int, row: int) -> None:
    """LayerNorm (Ba, Kiros and Hinton 2016), and then ReLU."""
    out, normalized = row + layer.output_at, row + layer.normalized_at
    count, width, sums, squares = layer.n_outputs, layer.width, zeros(), zeros()
    share, gain, shift = np.float32(1 / count), weights + layer.gain, weights + layer.shift
    for j in range(0, width, LANES):
        sums += load(out + j)
    mean = total(sums) * share
    for j in range(0, width, LANES):
        centred = between(load(out + j) - mean, 0, count - j)
        store(normalized + j, centred)
        squares += centred * centred
    scale = np.float32(1) / np.sqrt(total(squares) * share + np.float32(_NORM_EPSILON))
    write(normalized + width, scale)
    for j in range(0, width, LANES):
        standard = load(normalized + j) * scale
        store(normalized + j, standard)
        sums = standard if layer.gain == ABSENT else standard * load(gain + j) + load(shift + j)
        store(out + j, where_positive(sums, sums))


@inline
def _join_streams(head: int, out: int, n_actions: int) -> None:
    """Q = V + A − mean(A), from a head with V first."""
    advantage = np.float32(0)
    for a in range(n_actions):
        advantage += read(head + 1 + a)
    for a in range(n_actions):
        write(out + a, read(head) + read(head + 1 + a) - advantage / np.float32(n_actions))


@inline
def _standardize(net: Record, row: int) -> None:
    mean, spread = net.inputs + MEAN * net.n_inputs, net.inputs + SPREAD * net.n_inputs
    whole = net.n_inputs - net.n_inputs % LANES
    for k in range(0, whole, LANES):
        store(row + net.input_at + k, (load(row + k) - load(mean + k)) / load(spread + k))
    for k in range(whole, net.n_inputs):
        write(row + net.input_at + k, (read(row + k) - read(mean + k)) / read(spread + k))


@inline
def _scale_outputs(net: Record, values: int) -> None:
    """This linear map is symmetric, so it also takes a gradient back."""
    mean, contrast = np.float32(0), read(net.totals + CONTRAST)
    for k in range(values, values + net.n_outputs if contrast != 1 else values):
        mean += read(k)
    mean /= np.float32(net.n_outputs)
    for k in range(values, values + net.n_outputs):
        write(k, (mean + (read(k) - mean) * contrast) * read(net.totals + UNIT))


def _forward(address: Any, rows: Any, n: int) -> int:
    net, units = array_at(address, (1,), NETWORK)[0], place_of(array_at(rows, (1,), np.float32))
    layers = array_at(net.layers, (net.n_layers,), LAYER)
    weights, step, below, below_width = net.weights, net.row_size, units + net.input_at, 0
    for i in range(n if net.inputs else 0):
        _standardize(net, units + i * step)
    for depth in range(len(layers)):
        layer, hidden = layers[depth], depth < len(layers) - 1
        out, normalizes = (units + layer.output_at, step), layer.normalized_at != ABSENT
        matrix, bias = weights + layer.matrix, weights + layer.bias
        if depth == 0 and net.looks_up:
            for i in range(n):
                _look_up(layer, weights, units + i * step, hidden and not normalizes)
        elif depth == 0 or hidden:
            sizes, floor = (n, layer.n_inputs, layer.width), _NO_FLOOR
            if hidden and not normalizes:
                floor = 0.0
            _multiply(out, (below, step, signed(1)), (matrix, layer.width), sizes, bias, floor)
        else:
            sizes = n, below_width, -(-layer.n_outputs // GROUP) * GROUP
            multiply_transposed(out, (below, step), (matrix, below_width), sizes, bias)
        for i in range(n if normalizes else 0):
            _normalize(layer, weights, units + i * step)
        below, below_width = out[0], layer.width
    for i in range(n if net.dueling else 0):
        _join_streams(below + i * step, units + i * step + net.output_at, net.n_outputs)
    for i in range(n if net.totals else 0):
        _scale_outputs(net, units + i * step + net.output_at)
    net.work += n * net.row_work
    return OK


@inline
def _split_streams(head: int, grad: int, n_actions: int) -> None:
    value = np.float32(0)
    for a in range(n_actions):
        value += read(grad + a)
    write(head, value)
    for a in range(n_actions):
        write(head + 1 + a, read(grad + a) - value / np.float32(n_actions))


@inline
def _disconnect_streams(head: Record, gradient: int, width: int) -> None:
    """V reads only the first half of the last hidden layer, and A only the second."""
    half = head.n_inputs // 2
    for output in range(head.n_outputs):
        row, start = gradient + head.matrix + output * width, half if output else 0
        for j in range(0, width, LANES):
            store(row + j, between(load(row + j), start - j, start + half - j))


@inline
def _undo_normalizing(layer: Record, net: Record, units: int, n: int) -> None:
    """From the gradient by a layer's outputs to that by its sums, and by LayerNorm's weights."""
    count, width, step = layer.n_outputs, layer.width, net.row_size
    out, grad = units + layer.output_at, units + layer.grad_at
    normalized, share = units + layer.normalized_at, np.float32(1 / count)
    for i in range(n if layer.gain == ABSENT else 0):
        for at in range(i * step, i * step + width, LANES):
            store(grad + at, where_positive(load(out + at), load(grad + at)))
    for j in range(0, 0 if layer.gain == ABSENT else width, LANES):
        gain, by_gain, by_shift = load(net.weights + layer.gain + j), zeros(), zeros()
        for i in range(n):
            at = i * step + j
            slopes = where_positive(load(out + at), load(grad + at))
            by_gain, by_shift = by_gain + slopes * load(normalized + at), by_shift + slopes
            store(grad + at, slopes * gain)
        store(net.gradient + layer.gain + j, by_gain)
        store(net.gradient + layer.shift + j, by_shift)
    for i in range(n):
        row, standard, sums, products = grad + i * step, normalized + i * step, zeros(), zeros()
        for j in range(0, width, LANES):
            sums, products = sums + load(row + j), products + load(row + j) * load(standard + j)
        mean, along, scale = total(sums) * share, total(products) * share, read(standard + width)
        for j in range(0, width, LANES):
            slopes = (load(row + j) - mean - load(standard + j) * along) * scale
            store(row + j, between(slopes, 0, count - j))


@inline
def _add_up_rows(layer: Record, net: Record, units: int, n: int, rectified: bool) -> None:
    """The gradient by the biases. On the way, take that by the outputs back through a ReLU."""
    out, grad, step = units + layer.output_at, units + layer.grad_at, net.row_size
    for j in range(0, layer.width, LANES):
        sums = zeros()
        for i in range(n):
            slopes = load(grad + i * step + j)
            if rectified:
                slopes = where_positive(load(out + i * step + j), slopes)
                store(grad + i * step + j, slopes)
            sums += slopes
        store(net.gradient + layer.bias + j, sums)


@inline
def _scatter(layer: Record, net: Record, units: int, n: int) -> None:
    """The gradient by a matrix whose rows were looked up."""
    matrix, width = net.gradient + layer.matrix, layer.width
    for k in range(0, layer.n_inputs * width, LANES):
        store(matrix + k, zeros())
    for i in range(n):
        row = units + i * net.row_size
        picked = matrix + signed(read(row)) * width
        for j in range(0, width, LANES):
            store(picked + j, load(picked + j) + load(row + layer.grad_at + j))


def _backward(address: Any, rows: Any, n: int) -> int:
    net, units = array_at(address, (1,), NETWORK)[0], place_of(array_at(rows, (1,), np.float32))
    layers = array_at(net.layers, (net.n_layers,), LAYER)
    step, last, one, no_bias = net.row_size, len(layers) - 1, signed(1), signed(0)
    for i in range(n if net.totals else 0):
        _scale_outputs(net, units + i * step + net.grad_at)
    for i in range(n if net.dueling else 0):
        row = units + i * step
        _split_streams(row + layers[last].grad_at, row + net.grad_at, net.n_outputs)
    for depth in range(last, -1, -1):
        layer, before = layers[depth], layers[max(depth - 1, 0)]
        grad, matrix = units + layer.grad_at, net.weights + layer.matrix
        inputs = units + (before.output_at if depth else net.input_at)
        by_matrix = net.gradient + layer.matrix
        if layer.normalized_at != ABSENT:
            _undo_normalizing(layer, net, units, n)
        _add_up_rows(layer, net, units, n, depth < last and layer.normalized_at == ABSENT)
        below, width = (units + before.grad_at, step), before.width
        if depth == 0 and net.looks_up:
            _scatter(layer, net, units, n)
        elif depth == 0 or depth < last:
            out, sizes = (by_matrix, layer.width), (layer.n_inputs, n, layer.width)
            _multiply(out, (inputs, one, step), (grad, step), sizes, no_bias, _NO_FLOOR)
            if depth:
                sizes = n, layer.width, width
                multiply_transposed(below, (grad, step), (matrix, layer.width), sizes, no_bias)
        else:
            out, sizes = (by_matrix, width), (layer.n_outputs, n, width)
            _multiply(out, (grad, one, step), (inputs, step), sizes, no_bias, _NO_FLOOR)
            sizes = n, layer.n_outputs, width
            _multiply(below, (grad, step, one), (matrix, width), sizes, no_bias, _NO_FLOOR)
            if net.dueling:
                _disconnect_streams(layer, net.gradient, width)
    net.work += 2 * n * net.row_work
    return OK


@functools.cache
def compiled(name: str) -> Callback:
    """The code of "forward" or of "backward"."""
    return compile_callback({"forward": _forward, "backward": _backward}[name], PASS, builtin=True)
