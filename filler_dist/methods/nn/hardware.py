"""Running tensor functions on a CPU or a GPU: precision, batches and captured training steps.

All the calls to CUDA are here. A function that is run this way must never make the host wait for
a value: no `item`, no `if` on a tensor, no boolean or list index, and no tensor made on the host.
"""

import logging
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from filler_dist.errors import JobError

Array = np.ndarray | Tensor
Work = Callable[..., None]
Graphs = dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensor]]]  # by shapes, each with its inputs

FEWEST_ROWS = 8  # in a padded batch; BLAS has other kernels for fewer, which round differently
LANES = 2  # while one stream computes a batch, the other copies the next
STREAMS = 32  # all that torch has for a device: it would hand out the same ones again
WARM_UP = 3  # plain steps before a capture, in which libraries set themselves up

logger = logging.getLogger(__name__)
# One thread at a time queues work for a GPU. That bounds its memory, and keeps a capture clean.
_queueing = threading.Lock()
# A graph that is destroyed frees cuBLAS's workspace for its stream, under all other graphs that
# were captured there (pytorch/pytorch#193402). So a fit has its stream to itself.
_reserved: set[torch.cuda.Stream] = set()
# A failed capture leaves torch's allocator and generator as if it went on, and another may crash.
_capture_failed = threading.Event()


def is_gpu(device: torch.device) -> bool:
    return device.type != "cpu"


def locate(device: str | torch.device) -> torch.device:
    """The device with its number, so that it means the same in every thread."""
    return torch.empty(0, device=device).device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Emulation is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).major >= 8
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, bfloat16: bool) -> torch.autocast:
    """A context in which this thread's matrix products and convolutions have that precision."""
    kind = "cuda" if device.type == "cuda" else "cpu"
    # A captured step must cast its weights anew each time.
    return torch.autocast(kind, torch.bfloat16, enabled=bfloat16, cache_enabled=False)


def upload(array: Array, device: torch.device) -> Tensor:
    """The array on the device, without waiting for it. On a CPU the two may share memory."""
    return _stage(array, device).to(device, non_blocking=True)


def halved(size: int, error: Exception) -> int:
    """The batch to go on with after running out of memory."""
    if size <= 1:
        raise JobError(
            "The GPU ran out of memory with one row in a batch. Free it, or use --device cpu."
        ) from error
    logger.warning("The GPU ran out of memory, so a batch now has %d rows.", size // 2)
    return size // 2


class _Transfer(NamedTuple):
    """A batch whose results are on their way from a GPU."""

    arrived: torch.cuda.Event
    results: list[Tensor]
    targets: list[Tensor]

    def finish(self) -> None:
        self.arrived.synchronize()
        for target, result in zip(self.targets, self.results, strict=True):
            target.copy_(result)


class Batches:
    """Takes host arrays through a device, `size` rows at a time. Threads may share it.

    With `padded`, a short batch is filled up with zeros, so that all rows round alike.
    """

    def __init__(self, device: torch.device, size: int, padded: bool = True) -> None:
        self.device, self.size, self.padded = device, size, padded
        self._turn = 0

    @torch.inference_mode()
    def run(self, work: Work, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        """Call `work(*inputs, *outputs)` on each batch. It writes only to the outputs."""
        transfers: deque[_Transfer] = deque()
        start = 0
        while start < len(inputs[0]):
            size = self.size
            if not is_gpu(self.device):  # a few rows do not pay for a full batch
                size = min(size, max(FEWEST_ROWS, 1 << (len(inputs[0]) - 1).bit_length()))
            given = [_stage(array[start : start + size], self.device) for array in inputs]
            targets = [torch.from_numpy(array[start : start + size]) for array in outputs]
            try:
                if is_gpu(self.device):
                    transfers.append(self._launch(work, given, targets, size))
                elif self.padded and len(given[0]) < size:
                    results = self._compute(work, given, targets, size)
                    for target, result in zip(targets, results, strict=True):
                        target.copy_(result)
                else:
                    work(*given, *targets)
            except torch.OutOfMemoryError as error:
                self.size = min(self.size, halved(size, error))
                continue
            start += size
            if len(transfers) > LANES:
                transfers.popleft().finish()
        for transfer in transfers:
            transfer.finish()

    def _launch(
        self, work: Work, given: list[Tensor], targets: list[Tensor], size: int
    ) -> _Transfer:
        pinned = [_pinned_like(target) for target in targets]
        with _queueing:
            self._turn += 1
            with _on(_streams(self.device)[self._turn % LANES]) as stream:
                given = [tensor.to(self.device, non_blocking=True) for tensor in given]
                results = self._compute(work, given, targets, size)
                for buffer, result in zip(pinned, results, strict=True):
                    buffer.copy_(result, non_blocking=True)
                # A blocking event lets the waiting thread sleep, and others decode chunks.
                arrived = stream.record_event(torch.cuda.Event(blocking=True))
        return _Transfer(arrived, pinned, targets)

    def _compute(
        self, work: Work, given: list[Tensor], targets: list[Tensor], size: int
    ) -> list[Tensor]:
        count = len(given[0])
        if self.padded and count < size:
            given = [torch.cat([x, x.new_zeros(size - count, *x.shape[1:])]) for x in given]
        results = [x.new_empty(len(given[0]), *x.shape[1:], device=self.device) for x in targets]
        work(*given, *results)
        return [result[:count] for result in results]


class Step:
    """A training step. A GPU replays it as one graph, since launching kernels would take longer.

    All that varies from step to step must be among the arrays that it is called with, and all
    that `work` keeps must be updated in place. It must clear old gradients itself.
    """

    def __init__(self, work: Work, device: torch.device) -> None:
        self.work, self.device = work, device
        self._calls: Counter[tuple] = Counter()
        self._graphs: Graphs = {}
        self._stream = _reserve_stream(device) if is_gpu(device) else None
        weakref.finalize(self, _release, self._stream, self._graphs).atexit = False

    def __call__(self, *arrays: Array) -> None:
        given = [_stage(array, self.device) for array in arrays]
        if not is_gpu(self.device):
            return self.work(*given)
        shapes = tuple(array.shape for array in arrays)
        self._calls[shapes] += 1
        stream = self._stream or _streams(self.device)[0]
        try:
            with _queueing, _on(stream):
                if self._calls[shapes] == WARM_UP + 1:
                    self._capture(shapes, given)
                if shapes not in self._graphs:
                    return self.work(*(x.to(self.device, non_blocking=True) for x in given))
                graph, slots = self._graphs[shapes]
                for slot, tensor in zip(slots, given, strict=True):
                    slot.copy_(tensor, non_blocking=True)
                return graph.replay()
        finally:
            torch.cuda.current_stream(self.device).wait_stream(stream)

    def _capture(self, shapes: tuple, given: list[Tensor]) -> None:
        """Record the step's kernels, which does not run them."""
        if not self._stream or _capture_failed.is_set():
            return
        slots, graph = [x.to(self.device, copy=True) for x in given], torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self.work(*slots)
        except RuntimeError as error:
            _capture_failed.set()
            self._graphs.clear()  # the failed graph takes their workspace with it
            logger.warning("The training step could not be captured, and is slower: %s", error)
        else:
            self._graphs[shapes] = graph, slots


@cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    """The lanes, then those for fits. They are kept, since each caches memory of its own."""
    return [torch.cuda.Stream(device) for _ in range(STREAMS)]


def _reserve_stream(device: torch.device) -> torch.cuda.Stream | None:
    """The first that no fit has, if there is one."""
    with _queueing:
        for stream in _streams(device)[LANES:]:
            if stream not in _reserved:
                _reserved.add(stream)
                return stream
    return None


def _release(stream: torch.cuda.Stream | None, graphs: Graphs) -> None:
    """The graphs go first, so that the next fit on the stream keeps its workspace."""
    graphs.clear()
    _reserved.discard(stream)


@contextmanager
def _on(stream: torch.cuda.Stream) -> Iterator[torch.cuda.Stream]:
    """Queue on `stream`, behind all that this thread has queued so far."""
    stream.wait_stream(torch.cuda.current_stream(stream.device))
    with torch.cuda.stream(stream):
        yield stream


def _stage(array: Array, device: torch.device) -> Tensor:
    """A tensor that the device can read by itself."""
    if isinstance(array, Tensor):
        return array
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return _pinned_like(tensor).copy_(tensor) if is_gpu(device) else tensor


def _pinned_like(tensor: Tensor) -> Tensor:
    # torch caches pinned memory, and reuses a buffer only once its copies are done.
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
