"""Fill the gaps in data too large for one machine."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from filler_dist.errors import InputError, JobError

if TYPE_CHECKING:
    from filler_dist.api.evaluate import evaluate
    from filler_dist.api.impute import fit, impute, inspect
    from filler_dist.api.imputer import Imputer
    from filler_dist.api.verify import status, verify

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
    "fit": "api.impute",
    "impute": "api.impute",
    "inspect": "api.impute",
    "status": "api.verify",
    "verify": "api.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
