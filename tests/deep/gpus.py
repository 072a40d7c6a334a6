"""A stand-in for torch's CUDA support, which holds fastrl to CUDA's rules on a CPU.

fastrl's own code runs unchanged, from `device="cuda"` on. Only calls into torch are replaced.
"""

import itertools
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

REAL = pytest.param(
    "real", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
)
POOL = 32  # torch has this many side streams for each GPU.
CUDA = torch.device("cuda", 0)
READS = {"cpu", "item", "tolist", "__bool__", "__float__", "__int__"}


def tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def placed(result):
    for tensor in tensors(result):
        tensor.untyped_storage().on_gpu = True
    return result


class Recording(TorchDispatchMode):
    """Every operation of torch with its arguments, and their memory as it was."""

    def __init__(self):
        super().__init__()
        self.calls, self.saved = [], {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket is torch.ops.aten.set_:  # This launches no kernel.
            return function(*args, **kwargs or {})
        for tensor in tensors(args, kwargs):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self.saved:
                self.saved[storage.data_ptr()] = storage, storage.clone()
        result = function(*args, **kwargs or {})
        # A kernel keeps addresses, whatever becomes of the tensors that had them.
        call = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
        self.calls.append((function, *call))
        return result


class Stream:
    def __init__(self, gpu, handle):
        self.gpu, self.cuda_stream = gpu, handle

    def wait_stream(self, other):
        if self.gpu.busy == other.cuda_stream:
            self.gpu.busy = self.cuda_stream

    def record_event(self):
        copies = dict(self.gpu.in_flight)

        def synchronize():
            for key, copy in copies.items():
                if self.gpu.in_flight.get(key) is copy:
                    assert torch.equal(*copy), "refilled before its copy had finished"
                    del self.gpu.in_flight[key]

        return SimpleNamespace(synchronize=synchronize)


class Graph:
    """A replay repeats torch's operations on the same memory, with the same Python numbers."""

    gpu = None

    def replay(self):
        assert self.workspace is self.gpu.workspaces.get(self.handle), "its workspace was freed"
        self.gpu.launch()
        self.gpu.replays += 1
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for function, args, kwargs, result in self.calls:
                fresh = function(*args, **kwargs)
                for old, new in zip(tensors(result), tensors(fresh), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)

    def __del__(self):
        """As in torch, this frees the cuBLAS workspace of the stream that captured it."""
        if self.gpu:
            self.gpu.workspaces.pop(self.handle, None)


class MockGpu(TorchFunctionMode):
    """Its tensors lie in marked host memory. They do not mix with others, or convert to NumPy."""

    def __init__(self):
        super().__init__()
        self.reads = self.captures = self.replays = 0
        self.in_flight, self.workspaces, self.capturing = {}, {}, False
        self.current, self.busy = Stream(self, 0), 0  # `busy` has the latest work in its queue.

    def launch(self):
        assert self.busy == self.current.cuda_stream, "it does not wait for another stream"

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in ("__get__", "__set__", "data_ptr", "_has_compatible_shallow_copy_type"):
            is_device = name == "__get__" and function.__self__ is torch.Tensor.device
            return CUDA if is_device and on_gpu(args[0]) else function(*args, **kwargs)
        if kwargs.pop("pin_memory", False):
            (block := function(*args, **kwargs)).untyped_storage().pinned = True
            return block
        if name == "to":
            return self.moved(args[0], *args[1:], **kwargs)
        if torch.device(kwargs.get("device") or "cpu").type == "cuda" and name != "_parse_to":
            return placed(function(*args, **kwargs | {"device": "cpu"}))
        operands = tensors(args, kwargs)
        if not any(map(on_gpu, operands)):
            return function(*args, **kwargs)
        self.launch()
        assert name not in ("numpy", "__array__"), "a GPU's tensor has no NumPy view"
        if name in READS:
            assert not self.capturing, "a capture cannot read a result"
            self.reads += 1
            return function(args[0].clone())
        if name == "copy_":
            if kwargs.get("non_blocking"):
                self.send(args[1])
            return function(*args, **kwargs)
        strays = [x for x in operands if not on_gpu(x) and (x.ndim or "fused" in name)]
        assert not strays, f"{name} mixes devices"
        return placed(function(*args, **kwargs))

    def moved(self, tensor, *args, **kwargs):
        kwargs.pop("copy", None)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        to_gpu = on_gpu(tensor) if device is None else device.type == "cuda"
        result = tensor.to(dtype=dtype, copy=to_gpu != on_gpu(tensor), memory_format=layout)
        return placed(result) if to_gpu else result

    def send(self, source):
        assert source.untyped_storage().pinned
        assert id(source) not in self.in_flight, "refilled without waiting for its last copy"
        self.in_flight[id(source)] = source, source.clone()

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def graph(self, graph, stream, capture_error_mode):
        """As on a GPU, a capture changes nothing."""
        self.captures, self.capturing = self.captures + 1, True
        graph.gpu, graph.handle = self, stream.cuda_stream
        graph.workspace = self.workspaces.setdefault(graph.handle, object())
        with Recording() as recording:
            yield
        with torch._C.DisableTorchFunction():
            for storage, before in recording.saved.values():
                storage.copy_(before)
        graph.calls, self.capturing = recording.calls, False

    @contextmanager
    def plugged_in(self):
        handles = itertools.cycle(range(1, POOL + 1))
        calls = {
            "is_available": lambda: True,
            "init": lambda: None,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "device": lambda _: nullcontext(),
            "default_generators": (torch.Generator(),),
            "current_stream": lambda _: self.current,
            "Stream": lambda _: Stream(self, next(handles)),
            "stream": self.stream,
            "CUDAGraph": Graph,
            "graph": self.graph,
        }
        # Only fastrl sees them, since the rest of torch would go on to call the missing driver.
        seen = SimpleNamespace(**vars(torch) | {"cuda": SimpleNamespace(**calls)})
        with mock.patch("fastrl._deep.devices.torch", seen), self:
            yield self
