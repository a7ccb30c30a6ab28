"""A stand-in for CUDA, under which the GPU's branches run on a CPU.

As on a GPU, a graph records kernels with their addresses and numbers, and replays them without
any Python in between. Queued work that would make the host wait is an error. As in torch, there
are 32 streams, and a graph that is destroyed frees the workspace of all graphs on its stream.
"""

import threading
from contextlib import contextmanager
from functools import cache
from itertools import cycle, product

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from filler_dist.methods import METHODS
from filler_dist.methods.base import Estimates
from filler_dist.methods.nn import devices, hardware
from filler_dist.model import model

WAITING = {"item", "is_nonzero", "_local_scalar_dense", "lift_fresh", "_linalg_eigh"}
SLOW_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def waits(op, args):
    """Whether the host needs a value from the device, or hands it a new tensor of its own."""
    name = op.overloadpacket.__name__
    if name in ("index", "index_put", "index_put_"):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if name == "lift_fresh":
        return args[0].ndim > 0
    return name in WAITING or bool(SLOW_TAGS.intersection(op.tags))


class Watch(TorchDispatchMode):
    """Shows each operation to `see`, which runs it."""

    def __init__(self, see):
        super().__init__()
        self.see = see

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return self.see(op, args, kwargs or {})


class Stream:
    def __init__(self, device=None):
        self.device, self.workspace = device, object()

    def wait_stream(self, other):
        pass

    def record_event(self, event):
        return event


class Event:
    def __init__(self, blocking):
        pass

    def synchronize(self):
        pass


class Graph:
    def __init__(self, gpu):
        self.gpu, self.kernels = gpu, []
        self.stream = self.workspace = None

    def __del__(self):
        if self.stream:
            self.stream.workspace = object()

    @torch.no_grad()
    def replay(self):
        assert self.workspace is self.stream.workspace, "an illegal memory access"
        self.gpu.replays += 1
        for op, args, kwargs, results in self.kernels:
            fresh = tree_leaves(op(*args, **kwargs))
            for kept, new in zip(results, fresh, strict=True):
                if torch.is_tensor(kept) and kept.data_ptr() != new.data_ptr():
                    kept.data.copy_(new)


class Gpu:
    def __init__(self):
        self.captures = self.replays = 0
        self.streams = cycle([Stream() for _ in range(32)])
        self.captures_fail = False

    @contextmanager
    def stream(self, stream):
        def see(op, args, kwargs):
            assert not waits(op, args), f"{op} would make the host wait"
            return op(*args, **kwargs)

        with Watch(see):
            yield

    @contextmanager
    def graph(self, graph, stream, capture_error_mode):
        self.captures += 1
        graph.stream, graph.workspace = stream, stream.workspace
        overwritten = []

        def record(op, args, kwargs):
            given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
            for argument in op._schema.arguments:
                if argument.alias_info and argument.alias_info.is_write:
                    overwritten.extend((x, x.clone()) for x in tree_leaves(given[argument.name]))
            results = op(*args, **kwargs)
            if op.namespace == "aten":
                graph.kernels.append((op, args, kwargs, tree_leaves(results)))
            return results

        with Watch(record):
            yield
        for tensor, before in reversed(overwritten):  # a capture runs nothing
            tensor.data.copy_(before)
        if self.captures_fail:
            raise RuntimeError("operation failed due to a previous error during capture")


@contextmanager
def fake_gpu():
    gpu = Gpu()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "is_gpu", lambda device: True)
        patch.setattr(hardware, "_pinned_like", torch.empty_like)
        patch.setattr(hardware, "_streams", cache(hardware._streams.__wrapped__))
        patch.setattr(hardware, "_capture_failed", threading.Event())
        patch.setattr(torch.cuda, "Stream", lambda device: next(gpu.streams))
        patch.setattr(torch.cuda, "current_stream", Stream)
        patch.setattr(torch.cuda, "Event", Event)
        patch.setattr(torch.cuda, "CUDAGraph", lambda: Graph(gpu))
        patch.setattr(torch.cuda, "stream", gpu.stream)
        patch.setattr(torch.cuda, "graph", gpu.graph)
        yield gpu


@contextmanager
def meta_gpu():
    """For work on the meta device: an operation that also gets a host array is an error.

    Meta tensors have no values, so the host reads ones.
    """

    def see(op, args, kwargs):
        name = op.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        if not any(x.is_meta for x in tensors):
            return op(*args, **kwargs)
        if name in ("item", "is_nonzero", "_local_scalar_dense"):
            return torch.ones((), dtype=args[0].dtype).item()
        if name == "copy_":
            return args[0].fill_(1)
        if name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
            return torch.ones_like(args[0], device="cpu")
        if name == "index" and waits(op, args):
            return args[0].flatten()
        if name != "index":  # the one operation that takes a tensor from the host
            assert all(x.is_meta or not x.ndim for x in tensors), f"{op} mixes devices"
        return None if name == "_fused_adam_" else op(*args, **kwargs)  # it has no meta kernel

    with fake_gpu(), Watch(see):
        yield


class Spoilt:
    """A predictor whose estimates pass through `spoil`."""

    def __init__(self, predictor, spoil):
        self.predictor, self.spoil = predictor, spoil

    def __call__(self, *args):
        found = self.predictor(*args)
        if isinstance(found, Estimates):
            return found._replace(values=self.spoil(found.values))
        return self.spoil(found)

    def with_std(self, rows):
        return Estimates(self(rows), self.predictor.with_std(rows).std)


@contextmanager
def pretended_gpu(spoil=lambda estimates: estimates):
    """The process finds a GPU, which is the CPU again. `spoil` changes what it fills with."""
    locate, loads = hardware.locate, []

    def spoiling(load):
        def spoilt(*args):
            loads.append(device := getattr(args[-1], "device", args[-1]))
            return Spoilt(load(*args), spoil) if device == "cuda" else load(*args)

        return spoilt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "runs_kernels", lambda: True)
        patch.setattr(devices, "own_gpu", lambda: "Pretend (GPU-0)")
        patch.setattr(hardware, "locate", lambda device: locate("cpu"))
        patch.setattr(model, "_predictors", {})
        patch.setattr(model, "_faults", {})
        for method, name in product(METHODS.values(), ("load", "load_tiles", "load_series")):
            if hasattr(method, name):
                patch.setitem(vars(method), name, spoiling(getattr(method, name)))
        yield loads
