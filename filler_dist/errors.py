"""The errors that this package raises on purpose."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable

# A flag, and any value: after "=", or a number, a quotation, a pair or one of the flag's choices.
FLAG = (
    r"(?<![^\s(])--([a-z][a-z-]*)(?:(?:=| (?=['\d]|\S+=|(?:guided|mean|off|fill|keep|auto|cpu"
    r"|cuda)\b))((?:'[^']*'|\"[^\"]*\"|[^\s'\"])+?)(?=[.,;)]*(?:\s|$)))?"
)
ARGUMENTS = {"var": "variables"} | {x: f"{x}s" for x in ("storage_option", "pattern", "rate")}
SWITCHES = {"overwrite", "uncertainty", "indicator", "drop_discarded", "standardize", "header"}


class FillerError(Exception):
    """Its message is written with the command's flags. `str()` names Python's arguments instead."""

    @property
    def for_command(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return re.sub(f"{FLAG}(?: {FLAG})*", _as_arguments, self.for_command)


class InputError(FillerError, ValueError):
    """The input or the options need changing. The message gives the cause and the fix."""


class JobError(FillerError, RuntimeError):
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


def _as_arguments(flags: re.Match[str]) -> str:
    """From `--missing=-9 --missing=-8 --overwrite` to `missing=[-9, -8], overwrite=True`."""
    found: dict[str, list[str]] = defaultdict(list)
    for flag, value in re.findall(FLAG, flags[0]):
        name, text = (
            flag.removeprefix("no-").replace("-", "_"),
            "".join(shlex.split(value.replace("\\", "\\\\"))),
        )
        values = found[ARGUMENTS.get(name, name)]
        if value:
            values.append(
                text if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", text) else repr(text)
            )
        elif name in SWITCHES:
            values.append(str(not flag.startswith("no-")))
    given = {name: f"[{', '.join(x)}]" if x[1:] else "".join(x) for name, x in found.items()}
    return "`" + ", ".join(f"{name}={x}" if x else name for name, x in given.items()) + "`"
