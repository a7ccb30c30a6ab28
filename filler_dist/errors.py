"""The errors that this package raises on purpose."""

from collections.abc import Iterable


class InputError(ValueError):
    """The input or the options need changing. The message gives the cause and the fix."""


class JobError(RuntimeError):
    """The work failed for a reason other than its input, such as a fit that diverged."""


class StorageError(JobError):
    """A disk or a store failed, for longer than retries could cover."""


class DamagedInput(JobError):
    """Objects of the input cannot be read. A job goes on once they are repaired."""

    def __init__(self, message: str, objects: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.objects = list(objects)


def check_format(place: object, found: int, known: int, what: str = "format") -> None:
    """Refuse what a later release has stored."""
    if found > known:
        raise InputError(
            f"{place} has {what} {found}, and this release reads up to {known}. "
            "Upgrade filler-dist."
        )


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, and count those past `most`."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest if shown else "none"
