"""Fill the gaps in data too large for one machine."""

import logging
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from filler_dist.errors import GapWarning, InputError, JobError

if TYPE_CHECKING:
    from filler_dist.api.imputer import Imputer
    from filler_dist.api.jobs import evaluate, fit, impute, inspect, status, verify
    from filler_dist.api.pooling import pool

__version__ = version("filler-dist")
__all__ = ["GapWarning", "Imputer", "InputError", "JobError", "pool"]
__all__ += ["evaluate", "fit", "impute", "inspect", "status", "verify"]  # one for each command

logging.getLogger(__name__).addHandler(logging.NullHandler())  # silent, unless the user listens


def __getattr__(name: str) -> Any:
    """Import on first use, so that `filler --help` and workers load only what they need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = {"Imputer": "imputer", "pool": "pooling"}.get(name, "jobs")
    return getattr(import_module(f"{__name__}.api.{home}"), name)


def __dir__() -> list[str]:
    return [*globals().keys() | __all__]
