"""What each option means. `--help` and the docstrings are both made from this.

An entry is `name TAKES: description`. A switch takes nothing, N is a whole number, and `...` marks
a list. The command leaves out a description's end from "In Python" on.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from filler_dist.errors import for_python

T = TypeVar("T", bound=Callable)


class Option(NamedTuple):
    panel: str  # of `--help`; empty for a positional argument
    takes: str
    description: str


Options = dict[str, Option]


def parse(text: str) -> Options:
    """Entries under `[Panel]` headings."""
    options, panel = {}, ""
    for entry in re.split(r"\n+(?=\S)", text.strip()):
        head, _, description = " ".join(entry.split()).partition(": ")
        if head.startswith("["):
            panel = head.strip("[]")
        else:
            name, _, takes = head.partition(" ")
            options[name] = Option(panel, takes, description)
    return options


SHARED = parse("""
source IN: A Zarr store; an Icechunk repository, as PATH or PATH@VERSION; or NetCDF, CSV, TSV or
    Parquet: a file, a folder or a quoted pattern. In Python, also any xarray object; a Zarr store,
    group or array; or Icechunk's Repository or Session.
[Data]
sel DIM=A:B...: Take only this range of labels, with both ends: time=2020:2021, lat=35: or depth=10.
    In Python, also a dict of labels and slices.
variables NAME...: Use and fill only these variables or table columns.
sample_dims A,B: The dimensions whose positions are rows. Default: the first. An unlabelled array
    has dim_0, dim_1 and so on.
missing [NAME=]VALUE...: Values that mark a gap, everywhere or in one column. valid_range confirms
    a declared range. In Python, also a dict by column.
not_missing [NAME=]VALUE...: Values that are data. valid_range sets a declared range aside.
missing_where CONDITION...: Cells of an array count as gaps where this holds, such as "quality < 4".
keep_missing CONDITION...: Never fill where this holds: "mask == 0", a variable, a CF flag, or
    FILE:CONDITION.
confirm_mask: Go on even if the mask leaves nearly every gap unfilled.
categorical NAME...: Fill these columns with one of their own levels.
circular NAME|none...: Angles in degrees. Default: found by name; none turns that off.
ignore NAME...: Neither use nor fill these columns.
label NAME: The target: never used or filled. Rows that lack it are discarded.
max_missing FRACTION: Discard rows with a larger share of gaps.
empty_rows fill|keep: For rows with nothing observed. Default: fill, but keep with several sample
    dimensions.
standardize: Write z-scores, in which a mean fill is exactly zero.
[Series]
time NAME[,NAME...]|rows|none: What orders the rows: a dimension, a column or the parts of a date;
    their position; or nothing. NAME=dmy or NAME=mdy says how dates are written. Default: the time
    that the data names, if neighbouring rows help.
group NAME...: The columns that tell series apart; none makes the rows one series. Default: those
    under which the times repeat.
max_gap 6h|N: Leave gaps missing that last longer than this time, or this number of steps.
causal: Let only the past inform a fill.
[Delimited text]
encoding NAME: The text's encoding. Default: utf-8.
delimiter CHARACTER: What separates the cells. Default: detected among , ; tab and |.
decimal .|,: The decimal mark. Default: detected.
header: Whether the first row has the names. Default: detected.
[Fit]
method guided|filler|linear|mean: How to fill. Default: guided.
search atlas|paper: How filler searches its latent plane. Default: atlas.
fit_rows A:B|VAR: The rows that statistics and training may see: a range of row numbers, or a
    variable that is true for them. In Python, also a slice.
sample_size SIZE: The training sample's budget. Default: 256MB.
steps N: Training steps. Default: by the sample's size.
tile N|off: Fill a grid in tiles of this side, or with off as rows. Default: by its shape.
donors: Let like rows of a table lend their values. Default: yes where one job fits and fills;
    no for a model that is kept, since it would hold real rows.
seed N: The same seed gives the same fit. Default: 0.
[Cluster]
device auto|cpu|cuda: Where the model runs. Default: auto, which is CUDA where there is a GPU.
storage_options KEY=VALUE...: fsspec's options for URLs. in:KEY, out:KEY and model:KEY serve only
    that one. In Python, a dict.
scheduler ADDRESS|FILE: The cluster to join. Default: Dask's configuration, else a local cluster.
workers N: Local workers. Default: one for each GPU, else for each core; none for small data.
memory_limit SIZE: For each local worker, such as 4GB.
scratch DIR: A folder for staged copies that workers reach. Default: in the output.
[Output]
overwrite: Replace an output that filler wrote.
append: Fill only what IN has gained along time or rows since a Zarr output was finished, with that
    output's model and options. Without an output, fill it all.
uncertainty: Add `<name>_std`, each fill's standard deviation. For guided.
draws N: Write this many plausible completions, for multiple imputation. Arrays gain a dimension
    `draw`, and tables a column. For guided.
indicator: Add a table's `<name>_imputed` columns.
drop_discarded: Leave a table's discarded rows out.
report FILE.html: Write a page that shows how good the fill is.
[Python]
client: A Dask client, which is left open. Default: the active one. Without any, and without
    --scheduler, data larger than a block gets a local cluster, for which a script needs
    `if __name__ == "__main__":`.
progress: Show work that takes more than a moment on stderr.
add_indicator: Append `missingindicator_<name>`, which is 1 in the input's gaps and 0 elsewhere,
    for each column that had gaps in the fit. For frames and 2-D arrays.
random_state: The seed, or a RandomState. None gives another fit each time. Global random state is
    never used.
decoder: For filler, in place of G-NeuroDAVIS: a torch module that maps (n, 2) points to rows in
    the data's units.
embedding: The training rows' positions in that decoder's latent plane, of shape (m, 2).
""")


def shared(*chosen: str) -> Options:
    """By name, or by panel."""
    return {name: x for name, x in SHARED.items() if name in chosen or x.panel in chosen}


# Each command's options. Where it words one in its own way, that entry wins.
DEMO = shared("steps", "device", "scheduler", "workers", "memory_limit", "scratch")
DEMO |= parse("folder [DIR]: Where to write. Default: filler-demo.")
INSPECT = shared("source", "Data", "Series", "Delimited text", "Fit", "Cluster")
LEARNS_DRAWS = parse("""
[Fit]
draws: Also learn to draw completions, which takes longer. Default: yes, where guided can.
""")
FIT = INSPECT | LEARNS_DRAWS | shared("overwrite")
FIT |= parse("model MODEL: The .safetensors file to write.")
IMPUTE = INSPECT | shared("Output")
IMPUTE |= parse("""
target OUT: A Zarr store; a .icechunk repository, with any @BRANCH; a .nc, .csv, .tsv or .parquet
    file; or a folder, for a folder of tables. In Python, also Icechunk's Repository or Session.
[Fit]
model FILE: Fill with this model, or with a Zarr or Icechunk output's, and fit none. Options that
    are not given are the model's. In Python, also a fitted Imputer.
""")
STATUS = shared("storage_options") | parse("target OUT: An output, or a model file.")
VERIFY = shared("source", "Delimited text", "Cluster")
VERIFY |= parse("""
target OUT: A finished output of that input.
[Fit]
model FILE: The saved model, if one filled an output that is a file.
[Cluster]
device auto|cpu|cuda: Not used, as no model runs.
""")
EVALUATE = {name: x for name, x in INSPECT.items() if name not in ("source", "method")}
EVALUATE |= shared("report") | parse(f"""
data IN: {SHARED["source"].description} Or anything that Imputer takes.
[Trials]
methods NAME...: guided or filler. Default: both. linear and mean always take part. In Python, also
    scikit-learn imputers, and a dict gives them names of your own.
patterns NAME...: own, random, outages, block, grid, clouds or dependent. Default: own, random and
    outages for series; own and clouds for a grid; else the first two, dependent, block and grid.
rates FRACTION...: The shares of the observed cells to hide. Default: 0.1, 0.3 and 0.5.
refit: Fit anew in each trial, on the rows with their cells hidden. Slow.
uncertainty: Also score how often guided's 90% interval holds the truth. Series always get it.
draws N: Score this many of guided's draws in every trial, by CRPS and by the variances and
    correlations that they keep; 0 for none. Default: 3, at the middle rate of a table or series.
sample_size SIZE: The sample's budget. Default: 10,000 rows, or 50,000 and more of series, but at
    most four million cells.
fit_rows A:B|VAR: Fit to these rows, and score the others.
""")


def described(options: Options) -> Callable[[T], T]:
    """Give a docstring its Parameters section, ahead of any other."""
    known = SHARED | options

    def entry(parameter: inspect.Parameter) -> str:
        _, takes, text = known[parameter.name]
        kind = re.sub(r"(\w+\.)+|'", "", inspect.formatannotation(parameter.annotation))
        if re.fullmatch(r"[a-z]+(\|[a-z]+)+", takes):
            kind = "{" + ", ".join(map(repr, takes.split("|"))) + "}"
        return "\n    ".join([f"{parameter.name} : {kind}", *textwrap.wrap(for_python(text), 92)])

    def describe(function: T) -> T:
        parameters = inspect.signature(function).parameters.values()
        entries = "\n".join(entry(x) for x in parameters if x.name in known)
        head, *rest = re.split(r"(?=\n\n\w+\n---)", inspect.getdoc(function) or "", maxsplit=1)
        function.__doc__ = f"{head}\n\nParameters\n----------\n{entries}{''.join(rest)}"
        return function

    return describe
