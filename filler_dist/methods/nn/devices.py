"""The GPUs and threads that a process has for torch. Only one that uses a GPU imports torch."""

import ctypes
import logging
import os
import runpy
import subprocess
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filler_dist.errors import InputError

VISIBLE = "CUDA_VISIBLE_DEVICES"
DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# A process that has started CUDA cannot fork or choose other GPUs, so another does the counting.
COUNT = """
import ctypes, sys
driver, count = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
print(0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value)
"""
DRIVER_SECONDS = 120
# The words of CUDA, cuBLAS and cuDNN for a build that was made for other GPUs.
NO_KERNELS = (
    "no kernel image",
    "invalid device function",
    "ARCH_MISMATCH",
    "STATUS_NOT_SUPPORTED",
    "unable to find an engine",
)
MOST_AT_ONCE = 8  # blocks, each with its working memory
_sharing = threading.Lock()

logger = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    """For each GPU that torch could use here, the value of CUDA_VISIBLE_DEVICES that picks it."""
    listed = os.environ.get(VISIBLE)
    count = _count(listed)
    if listed is None:
        return list(map(str, range(count)))
    names = [name.strip() for name in listed.split(",")]
    if count and names[0].startswith("MIG-"):  # one process is not shown all of these
        return [name for name in names if name.startswith("MIG-")]
    return names[:count]  # CUDA stops at the first name that is not a GPU's


@cache
def own_gpu() -> str:
    """The GPU that this process would compute on, as "NAME (GPU-1a2b3c4d)". Empty without one."""
    if not (_may_have_one() and runs_kernels()):
        return ""
    import torch

    found = torch.cuda.get_device_properties(0)
    # Its number would not do: SLURM, Kubernetes and dask-cuda make every worker's the first.
    return f"{found.name} (GPU-{str(found.uuid)[:8]})"


@cache
def runs_kernels() -> bool:
    """Whether torch computes on a GPU here. It calls one available that it has no kernels for.

    Any other failure may pass, like a GPU that is busy or full, so it is raised and not kept.
    """
    import torch

    if not torch.cuda.is_available():
        return False
    try:
        ones = torch.ones(1, 1, 2, 2, device="cuda")
        torch.conv2d(ones @ ones, ones).item()  # each of the three libraries has its own kernels
    except RuntimeError as error:
        if any(words in str(error) for words in NO_KERNELS):
            warn_of_cpu(f"torch has no kernels for it ({cause_of(error)})")
            return False
        raise
    return True


def cause_of(error: Exception) -> str:
    return str(error).partition("\n")[0]  # the rest is advice on debugging kernels


def warn_of_cpu(why: str) -> None:
    """The log reaches a cluster's client, and the warning a user who does not listen to it."""
    logger.warning("The GPU is not used, since %s.", why)
    warnings.warn(f"The GPU is not used, since {why}.", RuntimeWarning, stacklevel=2)


def device_label(choice: str, fault: str = "") -> str:
    """What a summary calls the device that this process uses under --device `choice`.

    `fault` is why a model does not use its GPU.
    """
    if fault:
        return f"cpu (GPU not used, since {fault})"
    return (choice != "cpu" and own_gpu()) or "cpu"


def kind_of(label: str) -> str:
    return label.partition(" (GPU")[0]


def count_kinds(labels: Iterable[str]) -> list[str]:
    """Such as ["4 x NVIDIA H100", "cpu"]."""
    kinds = Counter(x if kind_of(x) == "cpu" else kind_of(x) for x in labels)
    return [x if kind_of(x) == "cpu" else f"{count} x {x}" for x, count in kinds.items()]


@cache
def _count(listed: str | None) -> int:
    if listed == "" or not _may_have_one():
        return 0
    command = [sys.executable, "-I", "-S", "-c", COUNT, DRIVER]
    try:
        return int(subprocess.run(command, capture_output=True, timeout=DRIVER_SECONDS).stdout)
    except (subprocess.TimeoutExpired, ValueError):  # the driver hangs, or crashes
        return 0


def _may_have_one() -> bool:
    """Whether there is a driver, and a torch that was built for it. Neither is started."""
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        return False
    torch = find_spec("torch")
    assert torch
    return bool(runpy.run_path(str(Path(str(torch.origin)).with_name("version.py")))["cuda"])


def resolve_device(choice: str) -> str:
    """This process's device. Dask gives each GPU worker its own GPU as the first."""
    if choice == "cpu":
        return "cpu"
    try:
        if runs_kernels():
            return "cuda"
    except RuntimeError as error:
        raise InputError(
            f"torch cannot use the GPU ({cause_of(error)}). Mend that, or use --device cpu."
        ) from error
    if choice == "cuda":
        raise InputError(
            "--device cuda needs a GPU, and torch finds none that it has kernels for. "
            "Use --device auto or cpu, or install a CUDA build of torch that suits the GPU."
        )
    return "cpu"


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Dask starts workers with OMP_NUM_THREADS=1 or not at all, so a task says what it wants."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Set aside what the caller has told torch for its own models, if it has imported it."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            stack.enter_context(torch.inference_mode(False))
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device().type != "cpu":  # the context slows every call
                stack.enter_context(torch.device("cpu"))
        yield


def side_by_side(work: Callable[[Any], Any], blocks: Sequence[Any]) -> list[Any]:
    """`work` on each block, with torch's threads shared out between several at once.

    All that NumPy does around a model has one thread. This way it overlaps, with a GPU too.
    """
    import torch

    threads = torch.get_num_threads()
    at_once = min(threads, len(blocks), MOST_AT_ONCE)
    # A second caller at the same time would restore the wrong number of threads.
    if at_once < 2 or not _sharing.acquire(blocking=False):
        return list(map(work, blocks))
    # A last block on its own is better off with all the threads.
    together = len(blocks) - (len(blocks) % at_once == 1)
    try:
        with torch_threads(threads // at_once), ThreadPoolExecutor(at_once) as pool:
            results = list(pool.map(work, blocks[:together]))
    finally:
        _sharing.release()
    return [*results, *map(work, blocks[together:])]
