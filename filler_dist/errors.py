"""The errors that this package raises on purpose, and its warning.

A message is written once, with the command's flags. Python users see their arguments instead.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

SWITCHES = (
    "overwrite|uncertainty|indicator|drop-discarded|refit|causal|(?:no-)?(?:standardize|header)"
    "|(?:no-)?donors|no-draws|confirm-mask|append"
)
TAKE_NAMES = (
    "var|sample-dims|keep-missing|missing-where|sel|categorical|circular|ignore|label|time|group"
)
TAKE_OTHERS = (
    "(?:not-|max-)?missing|empty-rows|encoding|delimiter|decimal|method|search|fit-rows|steps|tile"
    "|sample-size|seed|model|report|pattern|rate|scheduler|workers|memory-limit|device|scratch"
    "|storage-option|max-gap|draws"
)
PLURALS = {"var": "variables"} | {x: f"{x}s" for x in ("storage_option", "pattern", "rate")}

QUOTED = r"'[^']*'|\"[^\"]*\""
NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?"
# After a space, a value must look like one: a quotation, a number, a pair, a mark or a choice.
CHOICES = "guided|linear|mean|off|fill|keep|auto|cpu|cuda|none|rows"
VALUE_AHEAD = rf"'|-?\d|\S+=|[.,] |(?:{CHOICES})\b"
VALUE = rf"(?:=| (?={VALUE_AHEAD}))((?:{QUOTED}|[^\s'\"])+?)(?=[.,;)]*(?:\s|$))"
FLAG = rf"--({SWITCHES}|{TAKE_NAMES}|{TAKE_OTHERS})(?![\w/-]|\.\w)(?:{VALUE})?"
USERS_TEXT = rf"(?:{QUOTED})(?!\w)|\S*/\S*\w(?: --\S+)+"  # a quotation, or a path with a space


class FillerError(Exception):
    """`str()` names Python's arguments, and `for_command` the flags."""

    seed_argument = "seed"

    @property
    def for_command(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return for_python(self.for_command, self.seed_argument)


class InputError(FillerError, ValueError):
    """The input or the options need changing. The message gives the cause and the fix."""


class UnclearTime(InputError):
    """The data's dates, or its groups, can be read in several ways or in none."""


class JobError(FillerError, RuntimeError):
    """The work failed for a reason other than its input, such as a fit that diverged."""


class StorageError(JobError):
    """A disk or a store failed, for longer than retries could cover."""


class DamagedInput(JobError):
    """Objects of the input cannot be read. A job goes on once they are repaired."""

    def __init__(self, message: str, objects: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.objects = list(objects)


class GapWarning(UserWarning):
    """`Imputer.transform` has returned gaps. `columns` has their names, by the reason."""

    def __init__(self, columns: Mapping[str, list[str]] | str) -> None:
        super().__init__(columns)  # pytest and joblib make a warning anew from its text
        pairs = () if isinstance(columns, str) else columns.items()
        self.columns = {for_python(reason): names for reason, names in pairs}

    def __str__(self) -> str:
        places = (f"{reason}: {listing(names)}" for reason, names in self.columns.items())
        return f"Gaps stay {'; '.join(places)}." if self.columns else super().__str__()


def check_format(path: object, found: int, known: int, what: str = "format") -> None:
    """Refuse what a later release has stored."""
    if found > known:
        raise InputError(
            f"{path} has {what} {found}, and this release reads up to {known}. Upgrade filler-dist."
        )


def missing_extra(error: ModuleNotFoundError, extra: str) -> InputError:
    return InputError(
        f"This format needs {error.name}. Install filler-dist with its extra: "
        f'pip install ".[{extra}]" in its folder.'
    )


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, and count those past `most`."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest if shown else "none"


def for_python(text: str, seed_argument: str = "seed") -> str:
    """From `--missing=-9 --missing=-8 --overwrite` to `missing=[-9, -8], overwrite=True`."""
    renamed = PLURALS | {"seed": seed_argument}

    def arguments(match: re.Match[str]) -> str:
        if not match["flags"]:
            return match[0]
        is_mention = text.startswith(" was ", match.end())  # as in "--standardize was off"
        found: dict[str, list[str]] = defaultdict(list)
        for flag, value in re.findall(FLAG, match[0] + " "):
            name = flag.removeprefix("no-").replace("-", "_")
            found[renamed.get(name, name)].append("" if is_mention else _literal(flag, value))
        given = {name: f"[{', '.join(x)}]" if x[1:] else x[0] for name, x in found.items()}
        return "`" + ", ".join(f"{name}={x}" if x else name for name, x in given.items()) + "`"

    return re.sub(rf"(?<![^\s(])(?:(?P<flags>{FLAG}(?: {FLAG})*)|{USERS_TEXT})", arguments, text)


def _literal(flag: str, value: str) -> str:
    """A flag's value, which may be quoted for a shell, as Python code."""
    if not value:
        return str(not flag.startswith("no-")) if re.fullmatch(SWITCHES, flag) else ""
    text = re.sub(QUOTED, lambda quotation: quotation[0][1:-1], value)
    return text if re.fullmatch(NUMBER, text) and not re.fullmatch(TAKE_NAMES, flag) else repr(text)
