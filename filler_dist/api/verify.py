"""Looking at an output: how far its job has come, and whether it is what its input calls for."""

import json
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import zarr

from filler_dist.api.impute import model_from
from filler_dist.checkpoint import locking
from filler_dist.checkpoint.journal import Journal
from filler_dist.checkpoint.sink import FileSink, Sink, StoreSink
from filler_dist.checkpoint.stages import stage_progress
from filler_dist.errors import InputError, listing
from filler_dist.executors.distributed import Engine
from filler_dist.io import model_file
from filler_dist.io.crosscheck.terms import Discrepancies
from filler_dist.io.file_sink import Destination
from filler_dist.io.formats import Inputs, extra, open_input, suffix_of
from filler_dist.io.provenance import of_file
from filler_dist.io.zarr.metadata import mask_name, std_name
from filler_dist.io.zarr.reader import can_list
from filler_dist.io.zarr.writer import lost_chunks
from filler_dist.jobs.crosscheck import CrossCheck
from filler_dist.jobs.run import Run
from filler_dist.layouts.arrange import Arrangement, arrange
from filler_dist.methods.base import Weights
from filler_dist.model.model import Model
from filler_dist.model.stored import read_settings
from filler_dist.pipeline.compare import Findings
from filler_dist.pipeline.fill import Filling
from filler_dist.pipeline.fit import fit_all
from filler_dist.pipeline.verify import Dropped, find_dropped, verify_copies, verify_family
from filler_dist.results.audits import Status, Verification
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath, PathLike
from filler_dist.storage.scratch import Scratch
from filler_dist.storage.zarr_store import PathStore

if TYPE_CHECKING:
    from filler_dist.api.imputer import Imputer


def status(target: PathLike, **options: Any) -> Status:
    """How far the job that writes `target`, an output or a model, has come. It needs no cluster.

    Of `impute`'s options, only `storage_options` matters.
    """
    output = _output_at(Run.split(options)[0].place(target, "out"))
    holder = locking.holder(output.leases)
    jobs = [(stage_progress(journal), journal.request) for journal in Journal.all(output.journals)]
    finished = output.finished()
    if not (holder or jobs or finished or objects.exists(output.folder)):
        raise InputError(f"No job has written, or is writing, {output.path}. Check the path.")
    return Status.of(str(target), holder, jobs, finished.summary if finished else None)


def verify(
    source: PathLike, target: PathLike, *, model: "PathLike | Imputer | None" = None, **options: Any
) -> Verification:
    """Check that `target` has `source`'s observed cells, and that every gap is accounted for.

    The options that shaped the output are read from it. A file that was filled with a saved model
    needs that `model` again. Of `impute`'s options, those for clusters, stores and text apply.
    """
    run, unknown = Run.split(options)
    if unknown:
        raise TypeError(
            f"verify reads {listing(unknown)} from the output, and takes no such option."
        )
    destination = Destination(path := run.place(target, "out"))
    provenance = _provenance(destination)
    recorded = read_settings(json.loads(provenance["filler_settings"]))
    asked = replace(recorded, uncertainty=False)
    settings = replace(asked, method="mean", device="cpu")
    known = _model(destination, provenance, None if model is None else model_from(model, run))

    with run.scratch() as scratch:
        inputs = run.locate(source, settings)
        data = run.open(inputs, settings, scratch, known)
        output = _open_output(run, path, inputs, data, settings, scratch)
        data = replace(data, sentinels=data.sentinels + output.sentinels)
        arrangement = _arrange(data, asked, known, provenance)
        with run.engine(data, arrangement, settings, scratch) as engine:
            stds = _with_std(engine) if recorded.uncertainty else []
            dropped = find_dropped(engine, output)
            flaws = _flaws(engine, output, destination, stds, dropped)
            findings, opinion = Findings(), Discrepancies()
            if not flaws:
                known = known or fit_all(engine, only_for_gaps=False)
                findings = _compare(engine, known, output, stds, dropped)
            if known and not flaws and not findings.faults:  # or it would only repeat them
                places = run.place(source, "in"), inputs.files, path
                second = CrossCheck(engine, known, output, *places)
                opinion = second.give(run.reading.decimal, dropped)
    flaws, unchecked = flaws + opinion.faults, opinion.unchecked
    return Verification.of(str(source), str(target), findings, flaws, unchecked, run.seconds)


def _open_output(
    run: Run, path: AnyPath, inputs: Inputs, data: Source, settings: Settings, scratch: Scratch
) -> Source:
    is_alike = suffix_of(inputs.files[0]) == suffix_of(path)
    reading = run.reading if is_alike else replace(run.reading, delimiter=None)
    is_text = {name: not variable.is_numeric for name, variable in data.variables.items()}
    bare = replace(settings, keep_missing=None, categorical=())
    if data.is_table:
        bare, reading = extra("tables.staging", "tables").for_output(data, bare, reading)
    return open_input(Inputs([path], []), bare, reading, is_text, scratch, run.reporter)


def _arrange(
    data: Source, settings: Settings, model: Model | None, provenance: dict[str, Any]
) -> Arrangement:
    """As the job did: another release may have given a column another role."""
    # A tiled fit does not keep its cells' statistics, which came from the steps of --fit-rows.
    is_tiled = model is not None and any(fit.is_tiled for fit in model.fits)
    if model is None or (is_tiled and settings.fit_rows and provenance["filler_model"] == "fitted"):
        fits = json.loads(provenance["filler_fits"])
        filled = tuple(x for fit in fits for x in fit["variables"] if x in data.variables)
        tile = settings.tile if any(fit["tiles"] for fit in fits) else 0
        named = replace(settings, variables=filled, tile=tile)
        layouts, copied = arrange(data, named, excused=named)
    else:
        layouts, copied = model.arrange(data, settings)
    # The job has screened the input, by the rules of its own release.
    return Arrangement({n: replace(x, is_screened=True) for n, x in layouts.items()}, copied)


def _with_std(engine: Engine) -> list[str]:
    layouts = (replace(layout, uncertainty=True) for layout in engine.layouts.values())
    return [part.variable.name for x in layouts for part in x.parts if x.has_std(part)]


def _compare(
    engine: Engine, model: Model, output: Source, stds: list[str], dropped: Dropped | None
) -> Findings:
    data = engine.source
    key = str if output.is_table else data.key
    findings = []
    for number, layout in engine.layouts.items():
        names = [part.variable.name for part in layout.parts]
        counterparts = {
            "output": {n: key(n) for n in names},
            "masks": {n: found for n in names if (found := key(mask_name(n))) in output.variables},
            "stds": {n: key(std_name(n)) for n in names if n in stds},
        }
        filling = Filling(layout, model, number, engine.settings)
        findings.append(verify_family(engine, filling, output, counterparts, dropped))

    # Left to the plain readers: rows that have moved, and a column of dates, say, which is not
    # staged alike from text and from Parquet.
    is_converted = output.is_table and type(output.origin) is not type(data.origin)
    alike = (name for name in engine.copied if data.variables[name].is_numeric or not is_converted)
    copies = {} if dropped else {name: key(name) for name in alike}
    return reduce(Findings.merge, findings, verify_copies(engine, output, copies))


def _flaws(
    engine: Engine,
    output: Source,
    destination: Destination,
    stds: list[str],
    dropped: Dropped | None,
) -> list[str]:
    """What rules out comparing cells."""
    data, flaws = engine.source, []
    filled = [part.variable for layout in engine.layouts.values() for part in layout.parts]
    masks = {mask_name(variable.name): variable for variable in filled if not output.is_table}
    deviations = {std_name(name): data.variables[name] for name in stds}
    for name, variable in (data.variables | masks | deviations).items():
        found = output.variables.get(name if output.is_table else data.key(name))
        if found is None:
            flaws.append(f"there is no {name}")
        elif output.is_table and found.size != (rows := dropped.kept if dropped else variable.size):
            which = " that are not discarded" if dropped else ""
            return [f"it has {found.size:,} rows, and the input {rows:,}{which}"]
        elif found.shape != variable.shape and not output.is_table:
            flaws.append(f"{name} has the shape {found.shape}, and in the input {variable.shape}")
    is_store = isinstance(destination.output(), StoreSink) and can_list(destination.path)
    if is_store and (lost := lost_chunks(output.arrays)):
        flaws.append(f"chunks of {listing(lost)} are gone")
    return flaws


def _output_at(path: AnyPath) -> Sink:
    objects.check_reach(path)
    output, as_model = Destination(path).output(), FileSink(path, model_file.metadata_of)
    is_file = objects.describe(path) or objects.exists(as_model.folder)
    return as_model if isinstance(output, StoreSink) and is_file else output


def _provenance(destination: Destination) -> dict[str, Any]:
    output = destination.output()
    objects.check_reach(output.path)
    if isinstance(output, FileSink):
        found = of_file(output.path, maybe_edited=True) if objects.describe(output.path) else {}
    elif objects.exists(output.folder) and output.finished():
        found = dict(zarr.open_group(PathStore(output.path), mode="r").attrs)
    else:
        found = {}
    if "filler_settings" not in found:
        raise InputError(
            f"{output.path} is not a finished output of filler. `filler status` tells how far a "
            "job has come."
        )
    return found


def _model(
    destination: Destination, provenance: dict[str, Any], given: Model | None
) -> Model | None:
    """The job's model without its networks, or None where a survey of the input gives as much."""
    if given is None and isinstance(destination.output(), StoreSink):
        given = model_file.read(destination.path)
    if given is None and provenance["filler_model"] == "fitted":
        return None
    if given is None or given.digest != provenance["filler_model_sha256"]:
        raise InputError(f"Pass the --model that {destination.path} was filled with.")
    fits = tuple(replace(fit, method="mean", weights=Weights()) for fit in given.fits)
    return replace(given, fits=fits, decoder=None)
