"""The hardware and the libraries that the figures belong to."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch
from dask.system import CPU_COUNT

from filler_dist.methods.nn import hardware

LIBRARIES = ("torch", "numpy", "zarr", "dask", "dask-ml")


def describe() -> str:
    halves = "with" if hardware.has_bfloat16(torch.device("cpu")) else "without"
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    versions = [f"Python {platform.python_version()}"]
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(name)}")
    return f"{CPU_COUNT} cores of {_processor()}, {halves} bfloat16; {gpu}. {', '.join(versions)}."


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
