"""What a worker's memory has room for."""

from typing import NamedTuple

from filler_dist.blocks.plan import Budget

USABLE_MEMORY = 0.8  # of a worker's limit; above that, Dask pauses it
FATAL_MEMORY = 0.95  # above that, Dask kills it; a fit runs alone, so a pause does it no harm
# What a worker holds before any data: Python and its libraries; then torch and a predictor too.
BASE_BYTES, TORCH_BASE_BYTES = 250_000_000, 600_000_000
CUDA_BYTES = 1_500_000_000  # an allowance, on the host, for CUDA's libraries and pinned buffers
LEAST_GPU_WORKER_BYTES = 4_000_000_000
# A fit holds torch with its optimisers, networks that grow with the width, and the sample.
TRAINING_BYTES, FEATURE_BYTES, MOST_FEATURE_BYTES = 700_000_000, 500_000, 400_000_000
TRAINING_COPIES = 3


class WorkerMemory(NamedTuple):
    """One worker's."""

    limit: float
    threads: int = 1
    on_gpu: bool = False

    def budget(self, with_torch: bool) -> Budget:
        base = (TORCH_BASE_BYTES if with_torch else BASE_BYTES) + self.on_gpu * CUDA_BYTES
        return Budget((self.limit * USABLE_MEMORY - base) / self.threads, self.threads)

    def sample_bytes(self, width: int) -> float:
        """The largest sample of rows this wide that it can train on. May be negative."""
        reserved = TRAINING_BYTES + min(width * FEATURE_BYTES, MOST_FEATURE_BYTES)
        return (self.limit * FATAL_MEMORY - reserved - self.on_gpu * CUDA_BYTES) / TRAINING_COPIES
