"""Fill the gaps in data too large for one machine."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from filler_dist.errors import InputError, JobError

if TYPE_CHECKING:
    from filler_dist.api.evaluate import evaluate

    pass
    from filler_dist.api.imputer import Imputer

    pass

__version__ = version("filler-dist")
__all__ = [
    "Imputer",
    "InputError",
    "JobError",
    "evaluate",
    "fit",
    "impute",
    "inspect",
    "status",
    "verify",
]

# Imported on first use, so that `filler --help` and workers load only what they need.
_HOMES = {
    "Imputer": "api.imputer",
    "evaluate": "api.evaluate",
    "fit": "api.jobs",
    "impute": "api.jobs",
    "inspect": "api.jobs",
    "status": "api.jobs",
    "verify": "api.jobs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
