"""Stand-ins for a GPU, which hold fastrl to CUDA's rules on a machine without one."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fastrl._deep.devices import Cuda

REAL = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
)


def tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class Recording(TorchDispatchMode):
    """Every operation of torch, with its arguments as they were."""

    def __init__(self, undo=False):
        super().__init__()
        self.calls, self.saved = [], {} if undo else None

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        for tensor in tensors(args, kwargs) if self.saved is not None else []:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self.saved:
                self.saved[storage.data_ptr()] = storage, storage.clone()
        result = function(*args, **kwargs or {})
        self.calls.append((function, args, kwargs or {}, result))
        return result


class Simulated(Cuda):
    """It computes on the CPU. As on a GPU, a capture changes nothing, and a replay repeats torch's
    operations on the same memory with the same Python numbers, but no other code."""

    def __init__(self, place="cpu"):
        super().__init__("simulated", torch.device(place))
        self.reads = self.captures = self.replays = 0
        self.in_flight = set()

    def __reduce__(self):
        return Simulated, (self.place.type,)

    def generators(self):
        return [torch.default_generator]

    def read(self, tensor):
        self.reads += 1
        return (torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor).numpy().copy()

    def read_row(self, tensor):
        return self.read(tensor)[0].tolist()

    def pinned(self, n_bytes):
        return torch.zeros(n_bytes, dtype=torch.uint8)

    def upload(self, source, destination):
        assert id(source) not in self.in_flight, "refilled without waiting for its last copy"
        self.in_flight.add(id(source))
        sent = source.clone()
        destination.copy_(source)

        def wait():
            if id(source) in self.in_flight:
                assert torch.equal(source, sent), "refilled before its copy had finished"
                self.in_flight.remove(id(source))

        return wait

    def run_aside(self, work):
        work()

    def capture(self, work):
        self.captures += 1
        with Recording(undo=True) as recording:
            work()
        for storage, before in recording.saved.values():
            storage.copy_(before)
        names = {str(function) for function, *_ in recording.calls}
        assert "aten._local_scalar_dense.default" not in names, "a capture cannot read a result"

        def replay():
            self.replays += 1
            with torch.no_grad():
                for function, args, kwargs, result in recording.calls:
                    fresh = function(*args, **kwargs)
                    for old, new in zip(tensors(result), tensors(fresh), strict=True):
                        if old.data_ptr() != new.data_ptr():
                            old.data.copy_(new)

        return replay
