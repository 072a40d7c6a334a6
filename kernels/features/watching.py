"""An encoder that keeps a learner's first observations, and has Python judge them now and then."""

from typing import Any

import numpy as np

from ..compiler.callbacks import call_python
from ..compiler.pointers import array_at
from .encoder import call_encoder, header_at

WATCH = np.dtype(
    [
        ("errors", "u8"),  # as in HEADER
        ("call", "u8", 2),  # the learner's `Encoder.call`
        ("inner", "u8", 2),  # that of the features, which replaces it when the watch ends
        ("judge", "u8"),  # the address of a Python function, which raises `due` or ends the watch
        ("rows", "u8"),  # the address of the observations
        ("seen", "i8"),
        ("due", "i8"),
    ],
    align=True,
)


def watch_inputs(address: Any, observation: Any, indices: Any, values: Any) -> int:
    watch = array_at(address, (1,), WATCH)[0]
    n_inputs, seen = header_at(watch.inner[1]).n_inputs, watch.seen
    if seen < watch.due:
        rows = array_at(watch.rows, (watch.due, n_inputs), np.float64)
        inputs = array_at(observation, (n_inputs,), np.float64)
        for i in range(n_inputs):
            rows[seen, i] = inputs[i]
        if seen + 1 == watch.due:
            call_python(watch.judge, address, observation)
        watch.seen = seen + 1
    return call_encoder(watch.inner[0], (watch.inner[1], observation, indices, values))
