"""Where a network runs, and how arrays get there."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.cuda import Stream

from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from ..kernels.deep import descent
from . import gpu_rules

Columns: TypeAlias = Mapping[str, tuple[tuple[int, ...], Any]]  # Each has a shape and a dtype.
Work: TypeAlias = Callable[[], None]

_ALIGNMENT = 64
_WARM_UP_RUNS = 3
_STREAMS_IN_POOL = 32
_RESERVED: WeakValueDictionary[tuple[torch.device, int], "Reservation"] = WeakValueDictionary()
_RESERVING = threading.Lock()


class Device:
    """The CPU, where a result costs nothing to read."""

    on_host = True
    rules: Any = descent  # Its functions take what `operand` gives.

    def __init__(self, request: str, place: torch.device) -> None:
        self.request, self.place = request, place

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (self.request,)  # "auto" then chooses anew on another machine.

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        with torch.inference_mode(False):  # The caller's mode would forbid later updates in place.
            return torch.zeros(shape, dtype=dtype, device=self.place)

    def operand(self, tensor: Tensor) -> Any:
        return tensor.numpy()

    def read(self, tensor: Tensor) -> Array:
        """Wait for a result. The array may share the tensor's memory."""
        return tensor.cpu().numpy()

    def read_row(self, tensor: Tensor) -> list[float]:
        return tensor.tolist()[0]

    def staging(self, columns: Columns) -> "Staging":
        return Staging(self, columns)

    def generators(self) -> list[torch.Generator]:
        """Those from which a module draws, as dropout does."""
        return [torch.default_generator]

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Lend torch's generators to a module, and give them back as they were."""
        saved = [(generator, generator.get_state()) for generator in self.generators()]
        try:
            for generator, _ in saved:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in saved:
                generator.set_state(state)


@dataclass
class Reservation:
    """No other graph gets this side stream while the object lives."""

    stream: Stream


class Cuda(Device):
    """A GPU, which works through a queue of calls. Every call to `torch.cuda` is in this class."""

    on_host = False
    rules = gpu_rules

    def operand(self, tensor: Tensor) -> Any:
        return tensor

    def staging(self, columns: Columns) -> "Staging":
        return PinnedStaging(self, columns)

    def generators(self) -> list[torch.Generator]:
        return [torch.default_generator, torch.cuda.default_generators[self.place.index]]

    def pinned(self, n_bytes: int) -> Tensor:
        return torch.zeros(n_bytes, dtype=torch.uint8, device="cpu", pin_memory=True)

    def upload(self, source: Tensor, destination: Tensor) -> Work:
        """Queue a copy, and return a function that waits until it is done."""
        destination.copy_(source, non_blocking=True)
        return torch.cuda.current_stream(self.place).record_event().synchronize

    def reserve_stream(self) -> Reservation | None:
        """A side stream for one graph, or None if all are taken.

        torch deals out the streams of a small pool in turn. Graphs of one stream share a cuBLAS
        workspace, which is freed with the first of them.
        """
        with _RESERVING:
            for _ in range(_STREAMS_IN_POOL):
                new = Reservation(torch.cuda.Stream(self.place))  # type: ignore[no-untyped-call]
                if _RESERVED.setdefault((self.place, new.stream.cuda_stream), new) is new:
                    return new
        return None

    def run_aside(self, work: Work, side: Stream) -> None:
        """On a side stream, after all that is queued and before all that follows."""
        main = torch.cuda.current_stream(self.place)
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                work()
        finally:
            main.wait_stream(side)

    def capture(self, work: Work, side: Stream) -> Work:
        """Record the kernels of `work` without running them, and return what replays them."""
        graph = torch.cuda.CUDAGraph()
        recording = torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local")
        with torch.cuda.device(self.place), recording:
            work()
        return graph.replay


def reopen(request: str) -> Device | str:
    """The device that an agent was saved on, or else "auto"."""
    kind, _, number = request.partition(":")
    n_gpus = torch.cuda.device_count() if kind == "cuda" and torch.cuda.is_available() else 0
    absent = kind == "cuda" and int(number or 0) >= n_gpus
    return "auto" if absent or request == "auto" else resolve(request)


def resolve(request: Any, prefers_cpu: bool = False) -> Device:
    """With "auto", a GPU is taken if there is one, unless the network `prefers_cpu`."""
    if isinstance(request, Device):
        return request
    name = str(request).strip().lower()
    kind, colon, index = name.partition(":")
    if name != "auto" and (kind not in ("cpu", "cuda") or (colon and not index.isdecimal())):
        raise ValueError(f"device is {brief(request)}; expected 'auto', 'cpu', 'cuda' or 'cuda:0'")
    if kind == "cpu" or (kind == "auto" and (prefers_cpu or not torch.cuda.is_available())):
        return Device(name, torch.device("cpu"))
    if not torch.cuda.is_available():
        reason = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise ValueError(
            f"device is {request!r}, but torch {torch.__version__} {reason}; pass 'cpu' or 'auto'"
        )
    number = int(index) if colon else torch.cuda.current_device()
    if number >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is {request!r}; expected 'cuda:0' to 'cuda:{count - 1}'")
    torch.cuda.init()  # type: ignore[no-untyped-call]
    return Cuda(name, torch.device("cuda", number))


class Staging:
    """Named arrays for the host to fill, and the tensors in which the device then finds them.

    The tensors keep their addresses. On the CPU they are the arrays' own memory.
    """

    def __init__(self, device: Device, columns: Columns) -> None:
        self._spans, self._columns, size = {}, columns, 0
        for name, (shape, dtype) in columns.items():
            n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
            self._spans[name] = slice(size, size + n_bytes)
            size += -(-n_bytes // _ALIGNMENT) * _ALIGNMENT
        self._block = device.zeros(size, dtype=torch.uint8)
        self.tensors = self._views(self._block)
        self._arrays = self._as_arrays(self._block) if device.on_host else {}

    def _views(self, block: Tensor) -> dict[str, Tensor]:
        return {
            name: block[self._spans[name]].view(getattr(torch, np.dtype(dtype).name)).view(shape)
            for name, (shape, dtype) in self._columns.items()
        }

    def _as_arrays(self, block: Tensor) -> dict[str, Array]:
        return {name: view.numpy() for name, view in self._views(block).items()}

    def arrays(self) -> dict[str, Array]:
        """Fill all of these, then call `send`."""
        return self._arrays

    def send(self) -> None:
        pass


class PinnedStaging(Staging):
    """Two pinned blocks take turns, so that one is filled while the other is on its way."""

    def __init__(self, device: Cuda, columns: Columns) -> None:
        super().__init__(device, columns)
        self._device, self._turn = device, 0
        self._pinned = [device.pinned(len(self._block)) for _ in range(2)]
        self._pinned_arrays = [self._as_arrays(block) for block in self._pinned]
        self._waits: list[Work | None] = [None, None]

    def arrays(self) -> dict[str, Array]:
        if wait := self._waits[self._turn]:
            wait()
        return self._pinned_arrays[self._turn]

    def send(self) -> None:
        self._waits[self._turn] = self._device.upload(self._pinned[self._turn], self._block)
        self._turn ^= 1


class Graphed:
    """Does the same `work` once per call: eagerly the first few times, and then as a CUDA graph.

    The warm-up runs are real ones and capturing runs nothing, so no update is added or lost. It
    keeps no hold on `work`: a graph in a reference cycle could be freed during another's capture.
    """

    def __init__(self, device: Cuda) -> None:
        self._device, self._runs = device, 0
        self._replay: Work | None = None
        self._side: Reservation | None = None  # It comes last, so that it outlives the graph.

    def __call__(self, work: Work) -> None:
        self._side = self._side or self._device.reserve_stream()
        if self._side is None:  # Other graphs hold all the streams.
            return work()
        if self._runs < _WARM_UP_RUNS:
            self._runs += 1
            return self._device.run_aside(work, self._side.stream)
        if self._replay is None:
            self._replay = self._device.capture(work, self._side.stream)
        self._replay()
