"""The options that commands share, in groups. Each left at None takes the library's default."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])
Text = str | None
Texts = list[str] | None
Count = int | None
Flag = bool | None

Input = Annotated[
    str,
    typer.Argument(
        metavar="IN",
        help="A Zarr store; or NetCDF, CSV, TSV or Parquet: a file, a folder or a quoted pattern.",
    ),
]


def _option(panel: str, help: str, *names: str, takes: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=takes, rich_help_panel=panel, show_default=False)


data, text, fitting, output, cluster = (
    partial(_option, panel) for panel in ("Data", "Delimited text", "Fit", "Output", "Cluster")
)


# fmt: off
@dataclass
class Dialect:
    encoding: Annotated[Text, text("Default: utf-8.", takes="NAME")]
    delimiter: Annotated[Text, text("Default: detected among , ; tab and |.", takes="CHARACTER")]
    decimal: Annotated[Text, text("The decimal mark. Default: detected.", takes=".|,")]
    header: Annotated[Flag, text(
        "Whether the first row has the names. Default: detected.", "--header/--no-header")]


@dataclass
class Data:
    variables: Annotated[Texts, data(
        "Use and fill only this variable or column. Repeatable.", "--var", takes="NAME")]
    sample_dims: Annotated[Text, data(
        "The dimensions whose positions are rows. Default: the first.", takes="A,B")]
    missing: Annotated[Texts, data(
        "This value marks a gap, everywhere or in one column. Repeatable. valid_range confirms "
        "a declared range.", takes="[NAME=]VALUE")]
    not_missing: Annotated[Texts, data(
        "This value is data. Repeatable. valid_range sets a declared range aside.",
        takes="[NAME=]VALUE")]
    keep_missing: Annotated[Text, data(
        "Never fill where this is true: a variable, FILE:VARIABLE or a CF flag.", takes="MASK")]
    categorical: Annotated[Texts, data(
        "Fill this column with one of its own levels. Repeatable.", takes="NAME")]
    circular: Annotated[Texts, data(
        "This is an angle in degrees. Repeatable. Default: found by name; none turns that off.",
        takes="NAME|none")]
    ignore: Annotated[Texts, data(
        "Neither use nor fill this column. Repeatable.", takes="NAME")]
    label: Annotated[Text, data(
        "The target: never used or filled. Rows that lack it are discarded.", takes="NAME")]
    max_missing: Annotated[float | None, data(
        "Discard rows with a larger share of gaps.", takes="FRACTION")]
    empty_rows: Annotated[Text, data(
        "For rows with nothing observed. Default: fill, but keep with several sample dimensions.",
        takes="fill|keep")]
    standardize: Annotated[Flag, data(
        "Write z-scores, in which a mean fill is exactly zero.", "--standardize/--no-standardize")]


@dataclass
class Fitting:
    method: Annotated[Text, fitting("Default: guided.", takes="guided|filler|mean")]
    search: Annotated[Text, fitting("How filler searches. Default: atlas.", takes="atlas|paper")]
    fit_rows: Annotated[Text, fitting(
        "The rows that statistics and training may see.", takes="A:B|VAR")]
    sample_size: Annotated[Text, fitting(
        "The training sample's budget. Default: 256MB.", takes="SIZE")]
    steps: Annotated[Count, fitting("Training steps. Default: by the data's size.", takes="N")]
    tile: Annotated[Text, fitting(
        "Fill a grid in tiles of this side, or as rows. Default: by its shape.", takes="N|off")]
    seed: Annotated[Count, fitting("Default: 0.", takes="N")]


@dataclass
class Model:
    overwrite: Annotated[Flag, output("Replace an output that filler wrote.", "--overwrite")]


@dataclass
class Output(Model):
    uncertainty: Annotated[Flag, output(
        "Add <name>_std, each fill's standard deviation. For guided.", "--uncertainty")]
    indicator: Annotated[Flag, output("Add a table's <name>_imputed columns.", "--indicator")]
    drop_discarded: Annotated[Flag, output(
        "Leave a table's discarded rows out.", "--drop-discarded")]


@dataclass
class Cluster:
    scheduler: Annotated[Text, cluster(
        "Default: Dask's configuration, else a local cluster.", takes="ADDRESS|FILE")]
    workers: Annotated[Count, cluster("Local workers. Default: one a GPU or core.", takes="N")]
    memory_limit: Annotated[Text, cluster("For each local worker.", takes="SIZE")]
    device: Annotated[Text, cluster(
        "Default: auto, which is CUDA where a worker has it.", takes="auto|cpu|cuda")]
    scratch: Annotated[Text, cluster(
        "A folder for staged copies that workers reach. Default: in the output.", takes="DIR")]


@dataclass
class Storage:
    storage_options: Annotated[Texts, cluster(
        "An fsspec option for URLs. in:KEY, out:KEY and model:KEY serve only that one. Repeatable.",
        "--storage-option", takes="KEY=VALUE")]


@dataclass
class Common:
    as_json: Annotated[bool, output("Print the summary as one JSON object.", "--json")]
    quiet: Annotated[bool, output("Show no progress.", "--quiet")]
# fmt: on


def with_options(*groups: type) -> Callable[[Command], Command]:
    """Show Typer the groups' fields in place of a command's `**options`."""

    def extend(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        shared = [
            option.replace(kind=option.KEYWORD_ONLY, default=None)
            for group in groups
            for option in inspect.signature(group).parameters.values()
        ]
        command.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        command.__annotations__ |= {option.name: option.annotation for option in shared}
        return command

    return extend
