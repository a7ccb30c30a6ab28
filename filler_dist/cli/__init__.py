"""The `filler` command: options in, a summary out, and no logic of its own."""

import atexit
import gc
import io
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from inspect import Parameter, Signature
from typing import Any

import typer

import filler_dist
from filler_dist.api import options
from filler_dist.display.text import printable
from filler_dist.errors import PLURALS, InputError, JobError

STOP_SECONDS = 8
YOUNG_OBJECTS = 20_000  # between collections. At Python's 700, they take a sixth of the imports.
FLAGS = {plural: one for one, plural in PLURALS.items()} | {"methods": "method", "as_json": "json"}
NEGATABLE = ("standardize", "header", "donors", "draws")
TYPES = {"": bool, "N": int, "FRACTION": float}  # by what an option takes; the rest are text
COMMANDS = options.parse("""
demo: Hide half the pixels of real digits, fill them with each method, and score the fills.
    Example: filler demo digits --steps 200
inspect: Show the data's shape, its gaps and means, and the plan for filling it.
    Example: filler inspect patients.csv --missing -999 --label outcome
impute: Fit a model, or take one, and write the data with its gaps filled.
    Example: filler impute gappy.zarr filled.zarr --var sst --uncertainty
fit: Fit a model and save it as one file.
    Example: filler fit train.parquet model.safetensors --fit-rows 0:50000
status: Show how far a job has come, and whether it is still running.
    Example: filler status filled.zarr --json
verify: Check that observed cells are identical, and that every gap is accounted for.
    Example: filler verify gappy.zarr filled.zarr
evaluate: Hide known cells of a sample, fill them with each method, and score the fills.
    Example: filler evaluate patients.csv --rate 0.2 --report report.html
""")
COMMON = options.parse("""
[Output]
as_json: Print the summary as one JSON object.
quiet: Show no progress.
verbose: Log stages, retries, resubmitted tasks and changes of workers on stderr.
""")

app = typer.Typer(
    help="Fill the gaps in data too large for one machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    if version:
        print(filler_dist.__version__)
        raise typer.Exit


def _add_command(name: str, summary: str, example: str) -> None:
    """Add the command that runs the function of this name. What is not given is not passed on."""

    def run(as_json: bool, quiet: bool, verbose: bool, **values: Any) -> None:
        from filler_dist.storage.paths import parse_storage_options

        given = {key: value for key, value in values.items() if value is not None}
        if "storage_options" in given:
            given["storage_options"] = parse_storage_options(given["storage_options"])
        home = import_module("filler_dist.cli.demo") if name == "demo" else filler_dist
        with _logging() if verbose else nullcontext():
            result = getattr(home, name)(progress=not quiet, **given)
        print(json.dumps(result.to_dict()) if as_json else result)
        if not getattr(result, "ok", True):
            raise typer.Exit(1)

    accepted = getattr(options, name.upper())
    parameters = [_parameter(*pair) for pair in (accepted | COMMON).items()]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    app.command(name, help=summary, epilog=f"Example: {example}")(run)


def _parameter(name: str, option: options.Option) -> Parameter:
    """As Typer wants it declared."""
    takes, text = option.takes.removesuffix("..."), option.description.partition(" In Python")[0]
    kind: Any = TYPES.get(takes, str)
    if takes != option.takes:
        kind, text = list[kind], f"{text} Repeatable."
    shown: dict[str, Any] = {"help": text.replace("`", ""), "metavar": takes or None}
    if option.panel:
        flag = FLAGS.get(name, name).replace("_", "-")
        flags = f"--{flag}/--no-{flag}" if name in NEGATABLE and not takes else f"--{flag}"
        default = typer.Option(None, flags, rich_help_panel=option.panel, **shown)
    else:
        default = typer.Argument(None if takes.startswith("[") else ..., **shown)
    default.show_default = False
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind | None)


@contextmanager
def _logging() -> Iterator[None]:
    from tqdm.contrib.logging import logging_redirect_tqdm

    log, handler = logging.getLogger("filler_dist"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%X"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with logging_redirect_tqdm([log]):  # so that lines keep clear of the bars
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


for _name, _about in COMMANDS.items():
    _add_command(_name, *_about.description.split(" Example: "))


def main() -> None:
    def stop(number: int, frame: object) -> None:
        os.write(2, b"\nfiller: stopping. The same command carries a job on.\n")
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait for the tidying
        # Tidying may wait on a store that is down. A job is safe without it.
        limit = threading.Timer(STOP_SECONDS, os._exit, [128 + number])
        limit.daemon = True
        limit.start()
        raise SystemExit(128 + number)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    thresholds = gc.get_threshold()
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # or the exit would search all modules for garbage, several times
    try:
        app(prog_name="filler")
    except (InputError, JobError, OSError) as error:
        print(f"filler: {printable(getattr(error, 'for_command', error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.set_threshold(*thresholds)
        for number, handler in before.items():
            signal.signal(number, handler)
