import numpy as np

from fastrl import ReplayBuffer


def everything(buffer):
    return buffer.take(buffer.indices)


def assert_same(actual, expected):
    """Two batches, or columns of them, agree in dtype, shape and every byte."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(tuple(actual.values()), tuple(expected.values()))
    elif expected is None:
        assert actual is None
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.tobytes() == expected.tobytes()


def counting(begin, end, width=2):
    """The arguments of `extend` for one long episode, in which step i leads from i to i + 1."""
    steps = np.arange(begin, end)
    obs = np.repeat(steps[:, None], width, axis=1).astype(np.float32)
    return obs, steps, steps.astype(np.float32), obs + 1, steps < 0, steps < 0


def counted(capacity, n, kind=ReplayBuffer, width=2, **options):
    buffer = kind(capacity, width, **{"seed": 0} | options)
    buffer.extend(*counting(0, n, width))
    return buffer
