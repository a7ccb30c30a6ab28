"""The `filler` command: options in, a summary out, and no logic of its own."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import filler_dist
from filler_dist.cli import evaluate
from filler_dist.cli.options import (
    Cluster,
    Common,
    Data,
    Dialect,
    Fitting,
    Input,
    Model,
    Output,
    Storage,
    with_options,
)
from filler_dist.display.text import printable
from filler_dist.errors import InputError, JobError

STOP_SECONDS = 8

app = typer.Typer(
    help="Fill the gaps in data too large for one machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _version(asked: bool) -> None:
    if asked:
        print(filler_dist.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_options(Cluster, Common)
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write.")] = Path(
        "filler-demo"
    ),
    steps: Annotated[int | None, typer.Option(help="Training steps.", metavar="N")] = None,
    **options: Any,
) -> None:
    """Hide half the pixels of real digits, fill them with each method, and score the fills."""
    from filler_dist.cli.demo import run

    _report(run, folder, steps=steps, **options)


@app.command()
@with_options(Data, Dialect, Fitting, Cluster, Storage, Common)
def inspect(source: Input, **options: Any) -> None:
    """Show the data's shape, its gaps and means, and the plan for filling it."""
    _report(filler_dist.inspect, source, **options)


@app.command()
@with_options(Data, Dialect, Fitting, Output, Cluster, Storage, Common)
def impute(
    source: Input,
    target: Annotated[
        str,
        typer.Argument(metavar="OUT", help="A Zarr store, or a .nc, .csv, .tsv or .parquet file."),
    ],
    model: Annotated[
        str | None, typer.Option(help="Fill with this model, and fit none.", metavar="FILE")
    ] = None,
    report: evaluate.Report = None,
    **options: Any,
) -> None:
    """Fit a model, or take one, and write the data with its gaps filled."""
    _report(filler_dist.impute, source, target, model=model, report=report, **options)


@app.command()
@with_options(Data, Dialect, Fitting, Model, Cluster, Storage, Common)
def fit(
    source: Input,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The .safetensors file to write.")],
    **options: Any,
) -> None:
    """Fit a model and save it as one file."""
    _report(filler_dist.fit, source, model, **options)


@app.command()
@with_options(Storage, Common)
def status(
    target: Annotated[str, typer.Argument(metavar="OUT", help="An output, or a model file.")],
    **options: Any,
) -> None:
    """Show how far a job has come, and whether it is still running."""
    _report(filler_dist.status, target, **options)


@app.command()
@with_options(Dialect, Cluster, Storage, Common)
def verify(
    source: Input,
    target: Annotated[str, typer.Argument(metavar="OUT", help="A finished output of IN.")],
    model: Annotated[
        str | None,
        typer.Option(help="The saved model, if one filled an OUT that is a file.", metavar="FILE"),
    ] = None,
    **options: Any,
) -> None:
    """Check that observed cells are identical, and that every gap is accounted for."""
    if not _report(filler_dist.verify, source, target, model=model, **options).ok:
        raise typer.Exit(1)


def _report(job: Callable[..., Any], *args: Any, as_json: bool, quiet: bool, **options: Any) -> Any:
    given = {name: value for name, value in options.items() if value is not None}
    if "storage_options" in given:
        from filler_dist.storage.paths import parse_storage_options

        given["storage_options"] = parse_storage_options(given["storage_options"])
    result = job(*args, progress=not quiet, **given)
    print(json.dumps(result.to_dict()) if as_json else result)
    return result


app.command()(evaluate.command(_report))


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
    try:
        app(prog_name="filler")
    except (InputError, JobError, OSError) as error:
        print(f"filler: {printable(getattr(error, 'for_command', error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
