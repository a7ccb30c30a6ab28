"""The device and the threads that a process gives to torch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from filler_dist.errors import InputError
from filler_dist.methods.nn import gpus

MOST_AT_ONCE = 8  # blocks, each with its working memory
_sharing = threading.Lock()


def resolve_device(choice: str) -> str:
    """This process's device. Dask gives each GPU worker its own GPU as the first."""
    if choice == "cpu":
        return "cpu"
    try:
        if gpus.runs_kernels():
            return "cuda"
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]  # the rest is advice on debugging kernels
        raise InputError(
            f"torch cannot use the GPU ({cause}). Mend that, or use --device cpu."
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
